# Reference values for logit, probit and Poisson regressions. helpers.R says how to run this.

source("tests/reference/helpers.R")
library(marginaleffects)

# Firms over years: whether each defaults, and how many claims it files. Some firms have a single row.
simulate_firms <- function(firms = 70, years = 2001:2010) {
  set.seed(1)
  d <- expand.grid(year = years, firm = seq_len(firms))
  d <- d[runif(nrow(d)) > 0.15 & (d$firm > 3 | d$year == 2005), ]
  n <- nrow(d)
  effect <- rnorm(firms, sd = 1.2)[d$firm] + rnorm(length(years), sd = 0.3)[match(d$year, years)]
  d$sector <- c("bank", "mine", "shop")[d$firm %% 3 + 1]
  d$region <- d$firm %% 14
  d$rating <- sample(c("A", "B", "C"), n, replace = TRUE)
  d$debt <- rnorm(n) + 0.3 * effect
  d$cash <- rnorm(n)
  d$years <- runif(n, 0.3, 3)
  d$w <- runif(n, 0.2, 3)
  index <- 0.8 * d$debt - 0.4 * d$cash + 0.5 * (d$rating == "C") + effect
  d$default <- as.integer(index + rlogis(n) > 0.5)
  d$status <- ifelse(d$default == 1, "late", "current")
  d$claims <- rpois(n, d$years * exp(0.6 * index - 1))
  d$fraud <- as.integer(rank(-d$debt - rlogis(n)) <= 5)
  d[] <- lapply(d, \(column) if (is.double(column)) round(column, 3) else column)
  d[sample(n), ]
}
write.csv(simulate_firms(), "tests/reference/glm/firms.csv", row.names = FALSE, quote = FALSE)

d <- read_table("glm/firms.csv")
families <- list(logit = binomial(), probit = binomial("probit"), poisson = poisson())
outcomes <- c(logit = "default", probit = "default", poisson = "claims")
named <- \(coef) setNames(coef, emfdsl_names(names(coef), c("rating", "sector")))

# Restarted, so that the information is that of the last coefficients, not of the step before.
by_glm <- function(formula, family, weights = rep(1, nrow(d)), offset = rep(0, nrow(d))) {
  arguments <- list(as.formula(formula), family, d, weights = weights, offset = offset, epsilon = 1e-15, maxit = 200)
  fit <- NULL
  for (round in 1:4) fit <- suppressWarnings(do.call("glm", c(arguments, list(start = coef(fit)))))
  fit
}

# From the densities, as logLik rounds a binomial's weights.
loglik <- function(fit) {
  each <- if (fit$family$family == "poisson") dpois(fit$y, fitted(fit), TRUE) else dbinom(fit$y, 1, fitted(fit), TRUE)
  sum(fit$prior.weights * each)
}

from_glm <- function(fit, vcov = stats::vcov(fit)) {
  null <- by_glm(paste(formula(fit)[[2]], "~ 1"), fit$family, fit$prior.weights, fit$offset)
  glance <- list(loglik = loglik(fit), pseudo_r2 = 1 - loglik(fit) / loglik(null), aic = 2 * fit$rank - 2 * loglik(fit))
  if (fit$family$family == "poisson") glance$dispersion <- sum(resid(fit, "pearson")^2) / fit$df.residual
  else if (all(fit$prior.weights == 1)) glance$auc <- c(pROC::auc(fit$y, fitted(fit), direction = "<", quiet = TRUE))
  expected(named(coef(fit)), sqrt(diag(vcov)), Inf, nobs(fit), glance)
}

from_feglm <- function(formula, family, ...) {
  fit <- feglm(as.formula(formula), d, family, glm.tol = 3e-13, glm.iter = 200, panel.id = ~ firm + year, ...)
  expected(named(coef(fit)), c(se(fit)), Inf, nobs(fit), if (is.null(fit$weights)) list(loglik = c(logLik(fit))) else list(df_resid = degrees_freedom(fit, "resid", vcov = "iid")))
}

for (name in names(families)) {
  family <- families[[name]]
  add <- function(id, formula, options, values, ...) {
    case(paste(name, id), d, paste0(name, "(", formula, ")", options), values, ..., rtol = 2e-5)
  }
  f <- paste(outcomes[[name]], "~ debt + cash + rating")
  add("plain", f, "", from_glm(by_glm(f, family)))
  both <- by_glm(f, family, d$w / mean(d$w), log(d$years))
  add("weights and offset", f, ", weights(w), offset(log(years))", from_glm(both, sandwich::vcovHC(both, "HC1")))
  add("weights, iid", f, ", weights(w), offset(log(years)), iid", from_glm(both))
  for (type in c("HC0", "HC1", "HC2", "HC3")) {
    options <- sprintf(", weights(w), offset(log(years)), robust(%s)", tolower(type))
    add(type, f, options, from_glm(both, sandwich::vcovHC(both, type)))
  }
  bare <- paste(outcomes[[name]], "~ 0 + debt")
  add("no intercept", bare, "", from_glm(by_glm(bare, family)))
  add("two-way clusters", f, ", cluster(firm, year)", from_feglm(f, family, cluster = ~ firm + year))
  add("Newey-West", f, ", nw(2), panel(firm, year)", from_feglm(f, family, vcov = NW(2)))
  add("Driscoll-Kraay", f, ", dk(2), panel(firm, year)", from_feglm(f, family, vcov = DK(2)))

  two <- paste(f, "| firm + year")
  add("effects", two, "", from_feglm(two, family, vcov = "iid", ssc = ssc(K.adj = FALSE)))
  add("effects, robust", two, ", robust", from_feglm(two, family, vcov = "hetero"))
  add(
    "effects, weights and offset", two, ", weights(w), offset(log(years)), cluster(region)",
    from_feglm(two, family, weights = ~w, offset = ~ log(years), cluster = ~region)
  )
  slopes <- paste(outcomes[[name]], "~ debt | sector[cash] + year")
  add("slopes", slopes, ", cluster(firm)", from_feglm(slopes, family, cluster = ~firm))

  curved <- paste(outcomes[[name]], "~ debt*rating + I(debt^2) + cash + offset(log(years))")
  fit <- suppressWarnings(glm(as.formula(curved), family, d, weights = w, epsilon = 1e-15, maxit = 200))
  found <- avg_slopes(fit, variables = c("cash", "debt", "rating"), wts = "w", vcov = sandwich::vcovHC(fit, "HC1"), numderiv = list("fdcenter", eps = 1e-3), eps = 1e-4)
  values <- expected(setNames(found$estimate, found$term), found$std.error, Inf, nobs(fit), list(nobs = nobs(fit)))
  case(
    paste(name, "margins"), d, paste0(name, "(", sub(" + offset(log(years))", "), offset(log(years))", curved, fixed = TRUE), ", weights(w)"),
    c(values, then = "margins cash, debt, rating"), c("cash", "debt", "rating[B]", "rating[C]"), rtol = 5e-4
  )
}

case("labels", d, "logit(status ~ debt)", from_glm(by_glm("default ~ debt", binomial())))
case("rare events", d, "logit(fraud ~ debt + cash)", from_glm(by_glm("fraud ~ debt + cash", binomial())))

write_cases("glm", c("fixest", "sandwich", "marginaleffects", "pROC"))
