"""The explorer: a page whose controls write a study, and which draws that study's results."""
