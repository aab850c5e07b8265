"""Exact real-number tensors as functions of integer ones; every importer builds on these."""
