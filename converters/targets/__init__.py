"""One lowering of the forward pass per target."""
