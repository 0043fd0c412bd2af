"""The reports of `climsignal indicator fit` and `apply`."""
