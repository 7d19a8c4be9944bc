"""What an estimator returns, and what follows from it for every estimator: tests, predictions, margins and plots."""
