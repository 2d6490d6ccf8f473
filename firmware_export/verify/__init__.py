"""Holding the C to the reference on a chip, and measuring its cost."""
