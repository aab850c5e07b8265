"""The hls4ml flow: converts a network to a Vitis HLS project, and runs its C simulation."""
