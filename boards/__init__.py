"""Board profiles, their detection and the CPU topology. Imports no other package of ours."""
