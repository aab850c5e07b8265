"""The benchmarks. `python -m benchmarks` writes docs/figures.md."""
