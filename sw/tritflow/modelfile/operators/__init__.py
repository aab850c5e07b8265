"""ONNX operators. Each importer takes a symbolic tensor, the node and its other inputs."""
