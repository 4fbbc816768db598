"""One module for each way that data leaves Ray. None imports another."""
