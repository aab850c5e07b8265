"""The integer graph that importers produce and back ends consume."""
