"""The sequential back end: one engine that runs every layer from a compiled program."""
