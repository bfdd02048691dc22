"""Grammars that hold tool calls and structured answers to their schemas."""
