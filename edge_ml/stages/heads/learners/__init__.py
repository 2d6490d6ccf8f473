"""The methods that fit a model, and their options."""
