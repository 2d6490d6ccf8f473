"""These modules make a whole model of a network: they fit its input to recordings, and put a head on it."""
