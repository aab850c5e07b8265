"""Generators of arithmetic netlists: ternary dot products, max reductions and activations."""
