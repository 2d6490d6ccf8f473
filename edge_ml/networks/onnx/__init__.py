"""These modules read ONNX files, float or quantized."""
