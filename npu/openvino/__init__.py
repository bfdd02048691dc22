"""The executor of the `openvino` target."""
