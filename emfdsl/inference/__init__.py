"""Covariances from bread and scores, small-sample rules, and tests."""
