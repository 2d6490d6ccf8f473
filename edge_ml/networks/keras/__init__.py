"""Reads Keras files as data. Nothing in a file is run, and Keras itself is not needed."""
