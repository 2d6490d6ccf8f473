"""A model: what it takes, the graph, and what its answers mean."""

from edge_ml.model.contract import Channel, Contract
from edge_ml.model.model import Label, Model, load

__all__ = ["Channel", "Contract", "Label", "Model", "load"]
