"""Result datasets as figures on one HTML page. Computes no science."""
