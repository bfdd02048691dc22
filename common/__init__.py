"""Helpers that every other package may use: errors, files, text and this process."""
