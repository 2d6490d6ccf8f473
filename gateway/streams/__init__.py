"""Turns devices' samples into windows and results."""
