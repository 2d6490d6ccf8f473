"""Keeps a gateway's state on disk."""
