"""This package compares the C on a chip with the reference, and measures its cost."""
