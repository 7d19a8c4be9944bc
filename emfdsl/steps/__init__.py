"""Data steps, each of which makes one table from another. `apply` has the way in."""
