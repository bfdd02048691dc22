"""Meters on a serial port: `port.py` does the talking, and each other module knows one protocol."""
