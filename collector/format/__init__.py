"""What is stored: every key and file format, written and parsed in one place."""
