"""Changes a running gateway's models and memories, from files or by signed orders."""
