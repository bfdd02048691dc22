"""Drives each request's strategy, one engine step at a time, and keeps the named conversations."""
