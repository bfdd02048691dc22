"""GGUF to bundle, offline."""
