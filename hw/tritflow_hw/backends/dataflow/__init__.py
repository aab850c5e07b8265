"""The dataflow back end: dedicated hardware for each layer, folded to the target frame rate."""
