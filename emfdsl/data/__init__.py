"""Files and frames as a `Table` that is read once, with its joins and its panel."""
