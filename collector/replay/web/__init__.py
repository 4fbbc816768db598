"""The replay server: the list of sessions, and Ray's dashboard for each."""
