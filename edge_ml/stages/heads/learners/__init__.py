"""Holds the learners: the methods that fit a float model to examples."""
