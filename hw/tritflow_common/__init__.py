"""What every Tritflow package uses: the user-facing exception and atomic output."""
