"""Lets a model learn where it runs, with functions whose state is a small memory.

A detector's head is a `Baseline`, and a classifier's is `Prototypes`. Each builds the functions of a `Learning`.
"""
