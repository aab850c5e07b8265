"""Reads an hls4ml ModelGraph, and the source model wherever hls4ml's parsers drop information."""
