"""Runs models on a host."""
