"""Training on the tracker's own mistakes. Needs PyTorch."""
