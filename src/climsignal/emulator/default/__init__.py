"""The default emulator: a forced response, a graph network that shapes it, and stable variability."""
