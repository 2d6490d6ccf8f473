"""This package describes chips, calls their compilers, and links images for them."""
