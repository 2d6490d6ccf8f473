"""Simulates the hardware: signals, devices and a broker."""
