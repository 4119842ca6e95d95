"""What every training loop shares: the base skorch net, batches, devices and seeds."""
