"""Gives a model the engine that runs its functions on a host."""

from edge_ml.ir import Engine, Function


def fastest(function: Function) -> Engine:
    """Returns the fastest exact engine that works here. It is imported late, as a model needs only NumPy."""
    from edge_ml.engines.fastest import FastestEngine

    return FastestEngine(function)
