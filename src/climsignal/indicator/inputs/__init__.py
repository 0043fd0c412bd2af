"""From an ensemble to the maps that the networks read."""
