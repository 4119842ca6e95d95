"""What makes an estimator: parameters, descriptions and the saved format."""
