"""What `make` knows: its variables, the settings that it remembers, and which steps are current."""
