"""These kernels and this tiling are for an 8-bit AVR."""
