"""Board profiles, their detection and the CPU topology."""
