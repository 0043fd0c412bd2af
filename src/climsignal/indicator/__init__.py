"""Date a map, and explain the date."""
