"""Checks of a pod's setup. Each gives one line, and changes nothing that it does not undo."""
