"""GGUF files: their headers, their parts and their weights."""
