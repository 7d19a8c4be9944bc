"""Event studies."""
