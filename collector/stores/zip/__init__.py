"""A zip file as a store that can only be read."""
