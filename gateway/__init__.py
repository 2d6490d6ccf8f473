"""Runs a model on MQTT streams."""
