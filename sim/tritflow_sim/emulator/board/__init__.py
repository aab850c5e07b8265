"""The emulated board. Runs in pynq's environment (Python 3.10, NumPy 1), without Tritflow."""
