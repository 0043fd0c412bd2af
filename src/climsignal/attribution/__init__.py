"""How much of the observed warming each cause has brought."""
