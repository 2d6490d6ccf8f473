"""Health, metrics and a live page, over HTTP. Nothing here is imported unless `status` is set."""
