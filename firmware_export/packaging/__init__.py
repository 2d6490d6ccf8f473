"""The C as a package for a framework."""
