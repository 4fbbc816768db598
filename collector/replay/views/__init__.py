"""Stored history in the shapes that Ray's dashboard gives it. Nothing here knows HTTP."""
