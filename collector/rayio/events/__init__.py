"""Ray's pushed events, as pure functions of bytes."""
