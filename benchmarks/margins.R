# The peer's side of margins.py. Prints the seconds, and the standard error of x1's average effect.
df <- as.data.frame(nanoparquet::read_parquet(commandArgs(TRUE)))
fit <- lm(y ~ x1 * x2 + I(x1^2) + x3 * sector + x4 + x5, df)
seconds <- system.time(slopes <- marginaleffects::avg_slopes(fit, variables = c("x1", "x3")))[["elapsed"]]
cat(seconds, sprintf("%.12g", slopes$std.error[slopes$term == "x1"]))
