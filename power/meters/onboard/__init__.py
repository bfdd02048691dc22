"""Sensors that the kernel offers under /sys."""
