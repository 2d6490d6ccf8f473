"""Reports on the gateway and its devices: on retained topics, to Home Assistant, and over HTTP."""
