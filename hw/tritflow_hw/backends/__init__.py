"""Back ends: each turns a network into the RTL of an accelerator core."""
