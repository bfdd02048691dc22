"""The `openvino` target: a stateful IR with compressed weights."""
