"""These functions build every format's layers, so that shapes, layout and padding are worked out in one place."""
