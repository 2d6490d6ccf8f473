"""Learning where a model runs: functions whose state is a small memory.

A detector's head is a `Baseline`, and a classifier's is `Prototypes`. Each builds the functions of a `Learning`.
"""
