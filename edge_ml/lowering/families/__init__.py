"""Holds one module for each family of models."""
