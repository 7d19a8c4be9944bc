"""Classical tests, and the design of experiments."""
