"""Arrays only: group codes, sums, absorbing effects, least squares, maximising a likelihood."""
