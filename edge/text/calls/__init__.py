"""Reads the tool calls that a model writes, and holds them to the offered tools."""
