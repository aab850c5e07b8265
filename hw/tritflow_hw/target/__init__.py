"""What a design is compiled for: a board, its device, and the device family."""
