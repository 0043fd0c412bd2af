"""Speed as a ratio to a peer in the same process. Run with `make bench`."""
