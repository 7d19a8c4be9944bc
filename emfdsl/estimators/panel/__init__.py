"""Estimators for panels, and the tests that choose among them."""
