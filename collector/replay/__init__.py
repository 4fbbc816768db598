"""The web server: Ray's dashboard and API for each stored session, and our own pages."""
