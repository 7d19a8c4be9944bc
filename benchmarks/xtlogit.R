# The peers' side of xtlogit.py: xtlogit.R PEER FILE. Prints the seconds, and x1's coefficient.
args <- commandArgs(TRUE)
suppressMessages({ library(survival); library(lme4) })
df <- as.data.frame(nanoparquet::read_parquet(args[2]))
df$firm <- as.integer(df$firm)

run <- switch(args[1],
  clogit = \() clogit(event ~ x1 + x2 + x3 + strata(firm), df, method = "exact"),
  glmer = \() glmer(event ~ x1 + x2 + x3 + (1 | firm), df, binomial)
)

# The same rule as timing.py's.
seconds <- c()
while (length(seconds) < 3 && sum(seconds) < 8) {
  seconds <- c(seconds, system.time(table <- coef(summary(run())))[["elapsed"]])
}
cat(min(seconds), sprintf("%.12g", table["x1", 1]))
