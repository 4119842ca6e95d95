"""What `metrics`, `model_selection` and `plots` publish. No method imports it."""
