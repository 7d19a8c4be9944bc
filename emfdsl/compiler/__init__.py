"""A Spec and a table to a Design: expressions, the sample, and the columns of each term."""
