"""Learn a climate model, run scenarios and score them."""
