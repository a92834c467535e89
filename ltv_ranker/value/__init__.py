"""The promoted value model, run with ONNX Runtime."""
