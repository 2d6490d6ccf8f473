"""Records live MQTT messages as data for training."""
