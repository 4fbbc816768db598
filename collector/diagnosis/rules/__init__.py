"""One module for each kind of finding. A rule reads facts, and does no I/O and no layout."""
