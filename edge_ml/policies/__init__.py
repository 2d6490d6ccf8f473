"""Solves Markov decision processes, and gives their best policies as ordinary models."""

from edge_ml.policies.environments import NodeEnv
from edge_ml.policies.node import BatteryNode, read_node
from edge_ml.policies.planning import policy

__all__ = ["BatteryNode", "NodeEnv", "policy", "read_node"]
