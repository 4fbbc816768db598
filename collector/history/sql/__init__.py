"""The public tables of `collector sql`. Queries come from the command line, and never over HTTP."""
