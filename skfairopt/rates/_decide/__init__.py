"""From trained snapshots to the rule that `predict` uses, and the verdict on it."""
