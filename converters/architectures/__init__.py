"""An architecture is a short function from GGUF metadata to a `ModelSpec`."""
