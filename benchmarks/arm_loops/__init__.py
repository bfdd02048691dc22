"""Our Arm prefill kernels and llama.cpp's on a simulated core."""
