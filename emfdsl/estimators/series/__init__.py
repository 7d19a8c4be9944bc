"""What the models of a single series share, and those that are regressions: `var`, `unitroot` and `coint`."""
