"""Scores a model on commands for a house. It never calls Home Assistant."""
