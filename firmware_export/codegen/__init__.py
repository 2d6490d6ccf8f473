"""This package turns a model's graph into C."""
