# Reference values for two-stage least squares. helpers.R says how to run this; make.py has LIML and GMM.

source("tests/reference/helpers.R")

# Demand in markets over years. Price and advertising answer to the demand shock; cost, tax and wage do not.
simulate_markets <- function(markets = 40, years = 2001:2012) {
  set.seed(1)
  d <- expand.grid(year = years, market = seq_len(markets))
  d <- d[runif(nrow(d)) > 0.1, ]
  n <- nrow(d)
  by_market <- function() rnorm(markets)[d$market]
  effect <- by_market() + rnorm(length(years))[match(d$year, years)]
  d$region <- c("east", "north", "west")[d$market %% 3 + 1]
  d$regime <- sample(c("free", "loose", "tight"), n, replace = TRUE)
  d$income <- rnorm(n) + 0.4 * effect
  d$cost <- rnorm(n) + 0.5 * by_market()
  d$tax <- rnorm(n) + 0.3 * d$cost + 0.3 * d$income
  d$wage <- rnorm(n)
  d$rain <- rnorm(n)  # it moves nothing
  d$w <- runif(n, 0.2, 3)
  shock <- rnorm(n, sd = 0.6 + abs(d$cost) / 2) + 0.3 * by_market() * d$cost
  d$price <- 0.6 * d$cost + 0.4 * d$tax + 0.8 * (d$regime == "tight") + 0.5 * shock + 0.5 * effect + rnorm(n)
  d$ads <- 0.7 * d$wage - 0.3 * d$tax + 0.4 * shock + rnorm(n)
  d$sales <- 2 - d$price + 0.3 * d$ads + 0.5 * d$income + effect + shock
  d[] <- lapply(d, \(column) if (is.double(column)) round(column, 3) else column)
  d[sample(n), ]
}
write.csv(simulate_markets(), "tests/reference/iv/markets.csv", row.names = FALSE, quote = FALSE)

markets <- read_table("iv/markets.csv")

# fixest's R² is the second stage's, and its Wu-Hausman test is always iid: ivreg gives those below.
from_feols <- function(fit, statistics = c(first_stage_f = "ivwald")) {
  glance <- lapply(statistics, \(name) fitstat(fit, name)[[1]]$stat)
  coef <- setNames(coef(fit), emfdsl_names(sub("^fit_", "", names(coef(fit)))))
  expected(coef, c(se(fit)), degrees_freedom(fit, "t"), nobs(fit), glance)
}

from_ivreg <- function(fit, type = "const") {
  vcov <- if (type == "const") stats::vcov else \(fit) sandwich::vcovHC(fit, type = type)
  about <- summary(fit, vcov. = if (type != "const") vcov)
  tests <- about$diagnostics[, "statistic"]
  glance <- list(r2 = about$r.squared, sigma = about$sigma / weight_unit(fit), wu_hausman = tests[["Wu-Hausman"]])
  glance$first_stage_f <- min(tests[startsWith(names(tests), "Weak")])
  if (!is.na(tests[["Sargan"]])) glance$sargan <- tests[["Sargan"]]
  coef <- setNames(coef(fit), emfdsl_names(names(coef(fit)), c("region", "regime")))
  expected(coef, sqrt(diag(vcov(fit))), fit$df.residual, nobs(fit), glance)
}

# Every covariance, with effects and weights ------------------------------------------------------------------------

demand <- "sales ~ income | market + year | price ~ cost + tax"
errors <- list(
  "iid" = "iid", "robust" = "hetero", "cluster(market)" = ~market, "cluster(market, year)" = ~ market + year,
  "nw(2), panel(market, year)" = NW(2) ~ market + year, "dk(2), panel(market, year)" = DK(2) ~ year
)
for (option in names(errors)) {
  id <- gsub("\\W+", "-", sub("\\)$", "", sub(", panel.*", "", option)))
  fit <- feols(as.formula(demand), markets, vcov = errors[[option]])
  case(id, markets, paste0(demand, ", ", option), from_feols(fit))
  fit <- feols(as.formula(demand), markets, vcov = errors[[option]], weights = ~w)
  case(paste0("weighted-", id), markets, paste0(demand, ", weights(w), ", option), from_feols(fit))
}

fit <- feols(as.formula(demand), markets, vcov = "iid")
case("fe", markets, "fe(sales ~ income | price ~ cost + tax, effects=both), panel(market, year)",
     from_feols(fit, c(sargan = "sargan", wu_hausman = "wh")))

fit <- feols(sales ~ income | market[year] | price ~ cost + tax, markets, vcov = "iid")
case("slopes", markets, "sales ~ income | market[year] | price ~ cost + tax", from_feols(fit), rtol = 1e-6)

fit <- feols(sales ~ income | price + ads ~ cost + tax + wage, markets, vcov = "iid")
case("two", markets, "sales ~ income | price + ads ~ cost + tax + wage",
     from_feols(fit, c(sargan = "sargan", wu_hausman = "wh")))

# Terms, and the tests under robust errors --------------------------------------------------------------------------

for (type in c("const", "HC0", "HC1", "HC2", "HC3")) {
  option <- if (type == "const") "iid" else sprintf("robust(%s)", tolower(type))
  fit <- ivreg::ivreg(sales ~ price + ads + income | cost + tax + wage + income, data = markets)
  case(paste0("two-", type), markets, paste("sales ~ income | price + ads ~ cost + tax + wage,", option),
       from_ivreg(fit, type))
}

fit <- ivreg::ivreg(sales ~ price + region | cost + regime + region, data = markets)
case("factor-instrument", markets, "sales ~ region | price ~ cost + regime", from_ivreg(fit))

fit <- ivreg::ivreg(sales ~ price + region | cost:region + region, data = markets, weights = w)
case("instrument-by-group", markets, "sales ~ region | price ~ cost:region, weights(w)", from_ivreg(fit))

fit <- ivreg::ivreg(sales ~ price * income | cost * income + tax, data = markets)
values <- from_ivreg(fit)
for (name in c("terms", "coef", "se", "pvalue", "lower")) values[[name]] <- I(values[[name]][c(1, 2, 4, 3)])
case("interaction", markets, "sales ~ income | price + price:income ~ cost + cost:income + tax", values)

fit <- ivreg::ivreg(I(sales - ads) ~ price + income | cost + tax + income, data = markets)
case("offset", markets, "sales ~ income | price ~ cost + tax, offset(ads)", from_ivreg(fit))

values <- from_ivreg(ivreg::ivreg(sales ~ 0 + price + income | 0 + cost + tax + income, data = markets))
values$glance$sargan <- NULL  # ivreg centres its R² even without an intercept
case("no-intercept", markets, "sales ~ 0 + income | price ~ cost + tax", values)

write_cases("iv", c("fixest", "ivreg", "sandwich"))
