"""Tokens in, logits out: the model spec, the bundle format, the KV cache and the executors."""
