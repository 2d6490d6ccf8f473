"""From devices' samples to windows and results."""
