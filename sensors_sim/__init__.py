"""Stands in for the hardware: signals, devices and a broker."""
