"""Portfolio sorts."""
