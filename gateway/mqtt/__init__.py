"""Talks to an MQTT broker."""
