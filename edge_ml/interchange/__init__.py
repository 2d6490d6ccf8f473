"""Writes and runs ONNX and TFLite files. Each module imports only the libraries that its own job needs."""
