"""Long runs of the real daemon under load, checked against the store at the end."""
