"""This package lays out a model's C as a package for a framework."""
