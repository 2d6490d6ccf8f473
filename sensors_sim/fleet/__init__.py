"""Simulates devices on a broker, and scores their results."""
