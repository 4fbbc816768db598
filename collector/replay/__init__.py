"""Reading stored sessions. Nothing here writes to a store, and the daemon imports none of it."""
