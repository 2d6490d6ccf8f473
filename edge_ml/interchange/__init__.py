"""ONNX and TFLite, out and in. Each module imports only the libraries that its own job needs."""
