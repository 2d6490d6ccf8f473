"""Defines the error that users see."""


class InputError(ValueError):
    """Reports a fault in what the user gave us. The message names the place, the cause and the way out."""
