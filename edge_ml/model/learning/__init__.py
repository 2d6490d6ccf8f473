"""Learning where a model runs: integer graphs that read a window and a small memory, and give the memory's next words.

A detector learns a `Baseline`, and a classifier is taught `Prototypes`. `Learner` runs either on a host.
"""
