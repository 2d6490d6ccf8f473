"""Reads time stamps, and finds rates and gaps, by the same rules for files and for messages."""
