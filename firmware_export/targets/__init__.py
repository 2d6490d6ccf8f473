"""Chips, their compilers, and linked images."""
