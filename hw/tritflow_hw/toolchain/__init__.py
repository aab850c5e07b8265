"""Locating and running the open hardware tools."""
