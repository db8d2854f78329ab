"""`engine: cpu`: a T5 model in PyTorch."""
