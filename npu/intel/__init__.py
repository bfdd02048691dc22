"""The `intel-npu` target: our kernels, and static graphs for the NPU and the GPU, over one memory on the host."""
