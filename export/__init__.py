"""Checkpoints in, ONNX graphs out. Only reading a checkpoint imports torch or transformers."""
