"""The `intel-npu` target: static graphs, with the KV cache on the host."""
