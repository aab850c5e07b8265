"""An emulated PYNQ board: the real pynq package, a model of the AXI DMA, and the RTL in Verilator.

pynq needs NumPy 1, so it runs in a separate Python environment. `board/` runs there.
`standalone/` emulates a board without a processor instead.
"""
