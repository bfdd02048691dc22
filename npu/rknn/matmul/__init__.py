"""The `matmul` path: int8 on all the NPU's cores, through the matmul interface of the owner's librknnrt.so."""
