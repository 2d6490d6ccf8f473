"""Real numbers as integers: scales and zero points, and the arithmetic on them."""
