"""How a host runs a model."""
