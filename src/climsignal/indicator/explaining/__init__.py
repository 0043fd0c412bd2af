"""Which parts of a map decide its date."""
