"""What counters and classifiers share to be trained. It needs only the PyTorch stack."""
