"""Difference in differences."""
