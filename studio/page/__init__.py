"""Builds the page, with a module for each tab."""
