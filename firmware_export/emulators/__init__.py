"""This package runs a linked image on an emulated chip."""
