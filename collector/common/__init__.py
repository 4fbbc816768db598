"""Small helpers that every part uses."""
