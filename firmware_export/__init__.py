"""From a model to C, and from that C to measured runs on a chip or on this host."""
