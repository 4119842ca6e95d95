"""Training: the game between the model and the multipliers."""
