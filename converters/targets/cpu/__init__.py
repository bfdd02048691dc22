"""Repacks weights for the kernels of `npu/cpu`."""
