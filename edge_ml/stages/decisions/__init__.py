"""A decision turns the answers of window after window into events."""
