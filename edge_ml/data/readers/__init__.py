"""Reads files into tables, with one reader for each form, and works out what their columns mean."""
