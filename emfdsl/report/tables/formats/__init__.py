"""One renderer for each format. Each takes a grid, and keeps its users' words as text."""
