"""From a graph to C."""
