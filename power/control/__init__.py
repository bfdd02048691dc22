"""Holds a watt budget and a temperature, by deciding how many cores may work."""
