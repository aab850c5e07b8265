"""What surrounds the accelerator on a board without a processor: the host link, reset and LEDs."""
