"""A small made-up Earth whose true forced response is known."""
