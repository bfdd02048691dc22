"""Lowers the forward pass to static graphs that are safe in fp16."""
