"""This package turns a model into C, and runs and measures that C on emulated chips or on this host."""
