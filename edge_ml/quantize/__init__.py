"""Quantizes real numbers to integers with scales and zero points, and does arithmetic on them."""
