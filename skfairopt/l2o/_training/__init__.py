"""Meta-training, and choosing among rules on sample problems."""
