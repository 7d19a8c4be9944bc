# Reference values for the panel logits, on the table of glm/make.R. helpers.R says how to run this.

source("tests/reference/helpers.R")
library(survival)
library(lme4)

d <- read_table("glm/firms.csv")
d <- d[order(d$firm), ]  # geepack needs each firm's rows together
add <- function(id, terms, model, options, values, rtol) {
  case(id, d, sprintf("xtlogit(default ~ %s, model=%s), panel(firm, year)%s", terms, model, options), values, rtol = rtol)
}
from <- function(coef, vcov, nobs, glance) {
  expected(setNames(coef, emfdsl_names(names(coef), c("rating", "sector"))), sqrt(diag(vcov)), Inf, nobs, glance)
}
terms <- "debt + cash + rating"
varying <- subset(d, ave(default, firm, FUN = \(y) length(unique(y))) == 2)

from_clogit <- function(fit, vcov = fit$var) {
  from(coef(fit), vcov, fit$n, list(loglik = fit$loglik[2], null_loglik = fit$loglik[1], aic = AIC(fit)))
}
exact <- \(formula, data = varying, ...) clogit(formula, data, method = "exact", ...)
precise <- coxph.control(eps = 1e-11, toler.chol = 1e-13)
fixed <- exact(default ~ debt + cash + rating + strata(firm), control = precise)
add("conditional", terms, "fe", "", from_clogit(fixed), 1e-6)
shifted <- exact(default ~ debt + cash + rating + offset(log(years)) + strata(firm), control = precise)
add("conditional, offset", terms, "fe", ", offset(log(years))", from_clogit(shifted), 1e-6)

# clogit has no robust errors for the exact likelihood, so each firm's score is from a sum over its subsets.
scores <- t(sapply(split(varying, varying$firm), function(firm) {
  x <- model.matrix(~ debt + cash + factor(rating, c("A", "B", "C")), firm)[, -1]
  totals <- combn(nrow(x), sum(firm$default), \(rows) colSums(x[rows, , drop = FALSE]))
  odds <- exp(c(coef(fixed) %*% totals))
  colSums(x * firm$default) - c(totals %*% odds) / sum(odds)
}))
wrapped <- \(bread, scores) nrow(scores) / (nrow(scores) - 1) * bread %*% crossprod(scores) %*% bread
add("conditional, robust", terms, "fe", ", robust", from_clogit(fixed, wrapped(fixed$var, scores)), 1e-6)
by_region <- rowsum(scores, as.integer(rownames(scores)) %% 14)
add("conditional, clusters", terms, "fe", ", cluster(region)", from_clogit(fixed, wrapped(fixed$var, by_region)), 1e-6)

# The errors are from the curvature of glmer's own deviance, whose first parameter is the standard deviation.
from_glmer <- function(formula) {
  control <- glmerControl("bobyqa", optCtrl = list(rhoend = 1e-9), tolPwrss = 1e-12)
  fit <- glmer(formula, d, binomial, nAGQ = 40, control = control)
  sigma <- getME(fit, "theta")[[1]]
  deviance <- glmer(formula, d, binomial, nAGQ = 40, control = control, devFunOnly = TRUE)
  vcov <- 2 * solve(numDeriv::hessian(deviance, c(sigma, fixef(fit))))
  last <- c(seq_along(fixef(fit)) + 1, 1)
  ratio <- 2 * c(logLik(fit) - logLik(glm(update(formula, ~ . - (1 | firm)), binomial, d)))
  glance <- list(loglik = c(logLik(fit)), aic = AIC(fit), bic = BIC(fit), lr_rho = ratio, rho = sigma^2 / (sigma^2 + pi^2 / 3))
  values <- from(c(fixef(fit), sigma_u = sigma), vcov[last, last], nobs(fit), glance)
  values$pvalue <- I(head(values$pvalue, -1))  # sigma has no z test
  values$lower[["sigma_u"]] <- sigma * exp(-qnorm(0.975) * sqrt(vcov[1, 1]) / sigma)
  values
}
add("random", paste(terms, "+ sector"), "re", "", from_glmer(default ~ debt + cash + rating + sector + (1 | firm)), 2e-4)
add("random, offset", "0 + debt", "re", ", offset(cash)", from_glmer(default ~ 0 + debt + offset(cash) + (1 | firm)), 2e-4)

# geepack leaves Liang and Zeger's degrees of freedom out of the correlation, so it is given theirs until it settles.
from_gee <- function(formula, is_robust) {
  pairs <- sum(choose(table(d$firm), 2))
  fit <- glm(formula, binomial, d)
  for (round in 1:20) {
    e <- (d$default - c(fitted(fit))) / sqrt(c(fitted(fit) * (1 - fitted(fit))))
    k <- length(coef(fit))
    alpha <- (sum(rowsum(e, d$firm)^2) - sum(e^2)) / 2 / (pairs - k) / (sum(e^2) / (nrow(d) - k))
    arguments <- list(formula, binomial, d, id = d$firm, corstr = "fixed", zcor = rep(alpha, pairs))
    fit <- do.call(geepack::geeglm, c(arguments, control = list(geepack::geese.control(1e-12, 100))))
  }
  vcov <- if (is_robust) fit$geese$vbeta else fit$geese$vbeta.naiv / fit$geese$gamma
  from(coef(fit), vcov, nrow(d), list(correlation = alpha))
}
add("averaged", terms, "pa", "", from_gee(default ~ debt + cash + rating, FALSE), 1e-6)
add("averaged, robust", terms, "pa", ", offset(log(years)), robust(hc0)", from_gee(default ~ debt + cash + rating + offset(log(years)), TRUE), 1e-6)

write_cases("xtlogit", c("survival", "lme4", "geepack", "numDeriv"))
