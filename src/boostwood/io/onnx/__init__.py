"""Export of a `Model` to ONNX."""
