"""The `cpu` target: our own kernels, over weights that are mapped from the bundle."""
