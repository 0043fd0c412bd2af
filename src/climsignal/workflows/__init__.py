"""Whole jobs: read, fit, save, report."""
