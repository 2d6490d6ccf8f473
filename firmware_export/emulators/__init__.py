"""Emulated chips that run a linked image."""
