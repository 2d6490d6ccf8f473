"""This package checks a model on a board behind a serial port: the C that answers there, and the host that asks."""
