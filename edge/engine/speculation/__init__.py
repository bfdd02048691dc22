"""Speculative decoding: a drafter proposes the next tokens, so that one step can verify several.

A draft token is kept only if the sampler then draws that very token. So no answer changes, at any temperature.
"""
