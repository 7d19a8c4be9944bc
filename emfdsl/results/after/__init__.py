"""What follows estimation, written once for every estimator."""
