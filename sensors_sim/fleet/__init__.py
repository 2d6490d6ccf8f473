"""Simulated devices on a broker, and the scores of their results."""
