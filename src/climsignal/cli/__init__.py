"""Arguments and messages. Computes no science."""
