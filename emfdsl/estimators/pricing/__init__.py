"""Asset-pricing tests."""
