"""Seemingly unrelated regressions (Zellner, 1962)."""
