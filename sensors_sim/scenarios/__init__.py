"""Holds the built-in signals."""
