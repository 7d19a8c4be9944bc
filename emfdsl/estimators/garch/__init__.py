"""Models of a return's conditional variance."""
