"""Train every network of every fold in one batched computation."""
