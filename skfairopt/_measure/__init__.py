"""What a rate is: expressions, their compiled form, counts, intervals and reports."""
