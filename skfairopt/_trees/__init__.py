"""Cross-fitted boosted trees, kept as plain arrays."""
