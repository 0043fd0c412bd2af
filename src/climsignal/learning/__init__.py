"""What both networks need: device, precision, checkpoints and saved models."""
