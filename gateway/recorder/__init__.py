"""From live MQTT to recordings."""
