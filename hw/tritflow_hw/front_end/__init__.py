"""The RTL of the radar front end, which turns a frame classifier into a whole detector."""
