"""The study file: what it may say, and how mistakes in it are reported."""
