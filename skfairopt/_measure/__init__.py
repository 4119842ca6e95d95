"""What a rate is: expressions, their compiled formula, counts, intervals and reports."""
