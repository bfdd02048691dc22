"""Turns a request into an answer, one step at a time."""
