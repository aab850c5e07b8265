"""Simulation of a build: the cocotb, Icarus and C++ testbenches, and the emulated board."""
