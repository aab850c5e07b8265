"""A typed netlist: cells, pipelines of them, and the builder that inserts their registers."""
