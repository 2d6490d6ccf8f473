"""Each target's kernels lie in a folder of this package, and `catalogue.py` lists the targets."""
