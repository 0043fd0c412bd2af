"""Errors, progress, provenance, safe writes and parallel work. No torch."""
