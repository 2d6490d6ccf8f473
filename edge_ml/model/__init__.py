"""Defines a model: what it takes, its graph, and what its answers mean."""

from edge_ml.model.contract import Channel, Contract
from edge_ml.model.interface import Interface
from edge_ml.model.model import Model, load
from edge_ml.model.names import Label
from edge_ml.model.tasks import Task

__all__ = ["Channel", "Contract", "Interface", "Label", "Model", "Task", "load"]
