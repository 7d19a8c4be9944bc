# Reference values for least squares, its covariances and Fama-MacBeth. helpers.R says how to run this.

source("tests/reference/helpers.R")
library(splines)

# Workers in regions, who move among firms in industries, with the faults of real data.
simulate_messy <- function(workers = 100, firms = 24, years = 2001:2012) {
  set.seed(1)
  d <- expand.grid(year = years, worker = seq_len(workers))
  spell <- cumsum(d$year == years[1] | runif(nrow(d)) < 0.2)
  d$firm <- sample(firms, max(spell), replace = TRUE)[spell]
  entry <- sample(c(rep(years[1], 5), years[1:6]), workers, replace = TRUE)
  d <- d[d$year >= entry[d$worker] & runif(nrow(d)) > 0.12, ]
  # Two singletons, and a worker who becomes one once the only row of a firm has gone.
  d <- rbind(d, data.frame(year = 2005:2008, worker = workers + c(1, 2, 3, 3), firm = c(1, 2, 3, firms + 1)))

  n <- nrow(d)
  effect <- rnorm(max(d$worker))[d$worker] + rnorm(max(d$firm))[d$firm] + rnorm(length(years))[match(d$year, years)]
  industries <- c("banks", "chemicals", "energy", "food", "media", "mining", "retail", "steel")
  d$industry <- industries[d$firm %% length(industries) + 1]
  d$region <- c("east", "north", "south", "west")[d$worker %% 4 + 1]
  d$grade <- sample(c("junior", "middle", "senior"), n, replace = TRUE)
  d$x1 <- round(rnorm(n) + 0.4 * effect, 3)
  d$x2 <- round(rt(n, 4), 1)  # ties and outliers
  d$z <- round(rlnorm(n), 3)
  d$w <- round(runif(n, 0.2, 3), 2)
  d$y <- round(0.5 * d$x1 - 0.3 * d$x2 + 0.4 * (d$grade == "senior") + effect + rnorm(n, sd = 1 + abs(d$x1) / 2), 3)
  for (column in c("y", "x1", "x2", "grade", "w")) d[sample(n - 4, 12), column] <- NA
  d$w[sample(n - 4, 5)] <- 0
  d[sample(n), ]
}
write.csv(simulate_messy(), "tests/reference/linear/messy.csv", row.names = FALSE, quote = FALSE, na = "")

messy <- read_table("linear/messy.csv")
weighted <- subset(messy, w > 0)
engel <- read_table("engel")
grunfeld <- read_table("grunfeld")
macro <- read_table("macro")
macro$t <- seq_len(nrow(macro))
unemployment <- read_table("unemployment")
unemployment$t <- as.integer(factor(unemployment$month))

# Terms ----------------------------------------------------------------------------------------------------------

# NIST's certified values (Statistical Reference Datasets), which it computed in 500-digit arithmetic.
certified <- rbind(
  Intercept = c(-3482258.63459582, 890420.383607373),
  deflator = c(15.0618722713733, 84.9149257747669),
  gnp = c(-0.358191792925910e-01, 0.334910077722432e-01),
  unemployed = c(-2.02022980381683, 0.488399681651699),
  armed = c(-1.03322686717359, 0.214274163161675),
  population = c(-0.511041056535807e-01, 0.226073200069370),
  year = c(1829.15146461355, 455.478499142212)
)
case("longley", read_table("longley"), "employed ~ deflator + gnp + unemployed + armed + population + year",
  expected(certified[, 1], certified[, 2], df = 9, nobs = 16,
    glance = list(r2 = 0.995479004577296, sigma = 304.854073561965, f = 330.285339234588)),
  rtol = 1e-9)

# A spec that R reads as it stands.
as_in_lm <- function(id, table, spec) case(id, table, spec, from_lm(lm(as.formula(spec), table)))

as_in_lm("plain", grunfeld, "inv ~ value + capital")
as_in_lm("missing-values", messy, "y ~ x1 + x2 + log(z) + I(x1^2)")
as_in_lm("no-intercept", grunfeld, "inv ~ 0 + value + capital")
as_in_lm("no-intercept-factor", messy, "y ~ grade + x1 - 1")
as_in_lm("factor-by-slope", messy, "y ~ x1 * grade")
as_in_lm("factor-by-factor", messy, "y ~ region * grade")
as_in_lm("nested-slopes", messy, "y ~ region / x1")
as_in_lm("second-order", messy, "y ~ (x1 + x2 + z)^2 - x2:z")
as_in_lm("poly", grunfeld, "inv ~ poly(value, 2) + capital")
as_in_lm("spline", grunfeld, "inv ~ bs(value, df=4) + capital")
as_in_lm("scale", messy, "y ~ scale(x1) + scale(z)")
as_in_lm("collinear", messy, "y ~ x1 + x2 + I(x1 - 2 * x2) + z")
as_in_lm("condition", messy, "y ~ x1 + I(year >= 2008)")

case("reference-level", messy, 'y ~ C(grade, ref="middle") + x1',
  from_lm(lm(y ~ grade + x1, transform(messy, grade = relevel(factor(grade), "middle")))))
case("numeric-factor", messy, "y ~ x1 + C(year)",
  from_lm(lm(y ~ x1 + year, transform(messy, year = factor(year)))))
case("i-levels", messy, "y ~ x1 + i(year, ref=2006) | worker",
  from_fixest(feols(y ~ x1 + i(year, ref = 2006) | worker, messy, "iid")))
case("i-slopes", messy, 'y ~ x1 + i(region, x1, ref="north") | firm',
  from_fixest(feols(y ~ x1 + i(region, x1, ref = "north") | firm, messy, "iid")))

winsor <- function(x, tail) {
  limits <- quantile(x, c(tail, 1 - tail), na.rm = TRUE)
  pmin(pmax(x, limits[1]), limits[2])
}
average_rank <- function(x) rank(x, na.last = "keep", ties.method = "average")

as_in_lm("winsor", messy, "y ~ x1 + winsor(x2, 0.05)")
case("winsor-by-after-where", messy, "y ~ winsor(x2, 0.1, by=year), where(z < 2)",
  from_lm(lm(y ~ ave(x2, year, FUN = \(x) winsor(x, 0.1)), subset(messy, z < 2))),
  terms = c("Intercept", "winsor(x2, 0.1, by=year)"))
case("rank-and-scale-by", messy, "y ~ rank(x2, by=year) + scale(x1, by=year)",
  from_lm(lm(y ~ ave(x2, year, FUN = average_rank) + ave(x1, year, FUN = scale), messy)),
  terms = c("Intercept", "rank(x2, by=year)", "scale(x1, by=year)"))

# Time -----------------------------------------------------------------------------------------------------------

case("lags-with-gaps", messy, "y ~ lag(x1, 1:2) + lead(x2, 1), panel(worker, year)",
  from_fixest(feols(y ~ l(x1, 1:2) + f(x2, 1), messy, "iid", panel.id = ~ worker + year)),
  terms = c("Intercept", "lag(x1, 1)", "lag(x1, 2)", "lead(x2, 1)"))
case("differences-with-gaps", messy, "diff(y) ~ diff(x1), panel(worker, year)",
  from_fixest(feols(d(y) ~ d(x1), messy, "iid", panel.id = ~ worker + year)),
  terms = c("Intercept", "diff(x1)"))
lagged <- transform(messy, last_x1 = lag_fml(x1 ~ worker + year, 1, messy))
case("lag-before-where", messy, "y ~ lag(x1), where(year >= 2006 and x2 > -1), panel(worker, year)",
  from_lm(lm(y ~ last_x1, subset(lagged, year >= 2006 & x2 > -1))),
  terms = c("Intercept", "lag(x1, 1)"))
case("lags-of-month-ends", unemployment,
  "rate ~ lag(rate) + lag(rate, 12) | industry + month, cluster(industry, month)",
  from_fixest(feols(rate ~ l(rate, c(1, 12)) | industry + t, unemployment, ~ industry + t, panel.id = ~ industry + t)),
  terms = c("lag(rate, 1)", "lag(rate, 12)"))

# Samples and weights --------------------------------------------------------------------------------------------

case("where", messy, 'y ~ x1 + industry, where(industry in ["energy", "food", "steel"] and not grade == "junior")',
  from_lm(lm(y ~ x1 + industry, subset(messy, industry %in% c("energy", "food", "steel") & grade != "junior"))))
case("weights", messy, "y ~ x1 + x2, weights(w)", from_lm(lm(y ~ x1 + x2, weighted, weights = w)))
case("weights-no-intercept", messy, "y ~ 0 + x1 + x2, weights(w)", from_lm(lm(y ~ 0 + x1 + x2, weighted, weights = w)))

# Absorbed effects -----------------------------------------------------------------------------------------------

# A formula that fixest reads as it stands, under emfdsl's `options` and fixest's arguments for the same.
as_in_fixest <- function(id, table, formula, options = NULL, vcov = "iid", ..., level = 0.95) {
  fit <- feols(as.formula(formula), table, vcov = vcov, ...)
  case(id, table, paste(c(formula, options), collapse = ", "), from_fixest(fit, level))
}

as_in_fixest("one-effect", grunfeld, "inv ~ value + capital | firm")
as_in_fixest("two-effects", messy, "y ~ x1 + x2 | worker + year")
as_in_fixest("three-effects-chained-singletons", messy, "y ~ x1 + x2 | worker + firm + year")
# What is left is disconnected. fixest still subtracts one reference level, not one per component.
as_in_fixest("many-singletons", messy, "y ~ x1 + x2 | worker + firm", "where(year >= 2010)", subset = ~ year >= 2010)
as_in_fixest("combined-effect", messy, "y ~ x1 + x2 | worker + industry^year")
as_in_fixest("weighted-effects", messy, "y ~ x1 + x2 | worker + firm", "weights(w)", weights = ~w)
as_in_fixest("absorbed-regressor", messy, "y ~ x1 + year + x2 | worker + year")
as_in_fixest("firm-trends", grunfeld, "inv ~ value + capital | firm[year]")
as_in_fixest("slopes-on-largest-effect", messy, "y ~ x1 + x2 | worker[z] + year")
as_in_fixest("slopes-on-smaller-effect", messy, "y ~ x1 + x2 | worker + industry[z]")
as_in_fixest("slopes-weighted-clustered", messy, "y ~ x1 + x2 | worker + industry[z]", "weights(w), cluster(worker)",
  ~worker, weights = ~w)

# Robust errors --------------------------------------------------------------------------------------------------

for (type in c("HC0", "HC1", "HC2", "HC3")) {
  case(tolower(type), engel, sprintf("food ~ income, robust(%s)", tolower(type)),
    from_lm(lm(food ~ income, engel), type))
}
case("hc3-weights", messy, "y ~ x1 + x2, weights(w), robust(hc3)",
  from_lm(lm(y ~ x1 + x2, weighted, weights = w), "HC3"))
as_in_fixest("hc1-effects", messy, "y ~ x1 + x2 | worker + year", "robust", "hetero")

# The leverage includes the effects', so the reference has them as dummies.
case("hc2-one-effect", grunfeld, "inv ~ value + capital | firm, robust(hc2)",
  from_lm(lm(inv ~ value + capital + firm, grunfeld), "HC2", keep = c("value", "capital")))
case("hc3-two-effects-weights", messy, "y ~ x1 + x2 | industry + year, weights(w), robust(hc3)",
  from_lm(lm(y ~ x1 + x2 + industry + factor(year), weighted, weights = w), "HC3", keep = c("x1", "x2")))

# Clusters -------------------------------------------------------------------------------------------------------

as_in_fixest("cluster", messy, "y ~ x1 + x2", "cluster(firm)", ~firm)
as_in_fixest("cluster-level", grunfeld, "inv ~ value + capital", "cluster(firm), level(0.9)", ~firm, level = 0.9)
as_in_fixest("cluster-combined", messy, "y ~ x1 + x2 | worker", "cluster(industry^year)", ~ industry^year)
as_in_fixest("cluster-on-effect", messy, "y ~ x1 + x2 | worker + year", "cluster(worker)", ~worker)
as_in_fixest("cluster-above-effect", messy, "y ~ x1 + x2 | firm + year", "cluster(industry)", ~industry)
as_in_fixest("cluster-across-effects", messy, "y ~ x1 + x2 | worker + year", "cluster(firm)", ~firm)
as_in_fixest("two-way", grunfeld, "inv ~ value + capital | firm + year", "cluster(firm, year)", ~ firm + year)
as_in_fixest("two-way-weights", messy, "y ~ x1 + x2 | worker + firm + year", "weights(w), cluster(worker, firm)",
  ~ worker + firm, weights = ~w)
as_in_fixest("three-way", messy, "y ~ x1 + x2", "cluster(worker, firm, year)", ~ worker + firm + year)
as_in_fixest("nested-clusters", messy, "y ~ x1 + x2 | year", "cluster(firm, industry)", ~industry)

# Serial correlation ---------------------------------------------------------------------------------------------

as_in_fixest("nw-panel-with-gaps", messy, "y ~ x1 + x2 | worker", "nw(2), panel(worker, year)", NW(2) ~ worker + year)
as_in_fixest("nw-panel-default-lag", grunfeld, "inv ~ value + capital", "nw", NW ~ firm + year)
as_in_fixest("nw-series", macro, "tbill ~ inflation + unemployment", "nw(4)", NW(4) ~ t)
as_in_fixest("nw-series-default-lag", macro, "tbill ~ inflation + unemployment", "nw", NW ~ t)
as_in_fixest("dk-weights", messy, "y ~ x1 + x2 | worker", "weights(w), dk(3), panel(worker, year)", DK(3) ~ year,
  weights = ~w)
as_in_fixest("dk-default-lag", grunfeld, "inv ~ value + capital | firm + year", "dk", DK ~ year)

# Fama-MacBeth ---------------------------------------------------------------------------------------------------

# The mean of each year's `fit`, with Bartlett weights on the slopes' autocovariances, times T / (T - 1).
fama_macbeth <- function(table, fit, lag = 0, keep = TRUE) {
  fits <- Filter(\(year) !anyNA(coef(year)), lapply(split(table, table$year), fit))
  slopes <- do.call(rbind, lapply(fits, \(year) coef(year)[keep]))
  se <- apply(slopes, 2, \(slope) sqrt(sandwich::NeweyWest(lm(slope ~ 1), lag, prewhite = FALSE, adjust = TRUE)))
  expected(setNames(colMeans(slopes), emfdsl_names(colnames(slopes))), se, length(fits) - 1, sum(sapply(fits, nobs)),
    glance = list(r2 = mean(sapply(fits, \(year) summary(year)$r.squared))))
}

case("fm", grunfeld, "fm(inv ~ value + capital)", fama_macbeth(grunfeld, \(d) lm(inv ~ value + capital, d)))
case("fm-weights", messy, "fm(y ~ x1 + x2), weights(w), panel(worker, year)",
  fama_macbeth(weighted, \(d) lm(y ~ x1 + x2, d, weights = w)))
case("fm-nw", messy, "fm(y ~ x1 + x2), nw(3), panel(worker, year)",
  fama_macbeth(messy, \(d) lm(y ~ x1 + x2, d), lag = 3))
case("fm-effects", messy, "fm(y ~ x1 + x2 | region), panel(worker, year)",
  fama_macbeth(messy, \(d) lm(y ~ x1 + x2 + region, d), keep = c("x1", "x2")))
case("fm-thin-period", messy, "fm(y ~ x1 + x2), where(year < 2012 or worker <= 2), panel(worker, year)",
  fama_macbeth(subset(messy, year < 2012 | worker <= 2), \(d) lm(y ~ x1 + x2, d)))

write_cases("linear", c("fixest", "sandwich"))
