"""Batches of problems in PyTorch: matrices, penalties, objectives and their duality gaps."""
