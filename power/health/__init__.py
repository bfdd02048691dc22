"""What the kernel tells about temperatures, throttling, clocks and the NPU's load."""
