"""Fits a chain of parts to recordings, or searches for the best chain. `trainer` is where a training starts."""
