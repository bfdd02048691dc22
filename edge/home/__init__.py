"""Holds a model's tool calls to the house that Home Assistant describes. Pure functions."""
