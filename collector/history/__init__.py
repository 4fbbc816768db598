"""Reads the sessions in a store. The commands and the replay server are built on it."""
