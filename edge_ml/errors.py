"""Defines the errors that users see."""


class InputError(ValueError):
    """Reports a fault in what the user gave us. The message names the place, the cause and the way out."""


class AmbiguousDatesError(InputError):
    """Reports dates in which either number may be the day. Another file of the data set may settle it."""
