"""`make demo`: a real local Ray beside the real collector."""
