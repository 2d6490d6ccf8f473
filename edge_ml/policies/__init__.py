"""Markov decision processes, and their best policies as ordinary models."""

from edge_ml.policies.environments import NodeEnv
from edge_ml.policies.node import Node, read_node
from edge_ml.policies.planning import policy

__all__ = ["Node", "NodeEnv", "policy", "read_node"]
