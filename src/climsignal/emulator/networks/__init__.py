"""The two networks of the graph surrogate paper, and the comparison of layer types."""
