"""The driver and the file readers, which run on a board or a host.

This package is valid Python 3.10, and importing a reader needs only NumPy.
"""
