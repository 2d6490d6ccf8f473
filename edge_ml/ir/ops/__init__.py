"""Holds the ops, by kind. Each has a shape rule, a range rule and a NumPy reference."""
