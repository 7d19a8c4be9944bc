# What every area's make.R shares: reading a fit from R, and writing it as a case for test_reference.py.
#
# An area is a folder with a make.R, which sources this file, and the values.json that it writes.
# From the repository's root, with the R that benchmarks/install-peers.sh installs:
#
#     Rscript tests/reference/linear/make.R

library(fixest)
setFixest_notes(FALSE)
setFixest_estimation(fixef.tol = 1e-11)

# An example table by its name, or a CSV file by its path under tests/reference.
read_table <- function(name) {
  path <- if (endsWith(name, ".csv")) file.path("tests/reference", name) else sprintf("emfdsl/datasets/%s.csv", name)
  structure(read.csv(path, na.strings = ""), name = name)
}

# R's coefficient names as emfdsl writes them. `factors` are the terms to which lm joins a level.
emfdsl_names <- function(names, factors = character()) {
  names <- sub("(Intercept)", "Intercept", names, fixed = TRUE)
  names <- gsub("::([^:]+)", "[\\1]", names)  # fixest's i()
  names <- sub("\\)(\\d+)$", ")[\\1]", names)  # a column of a basis
  for (factor in factors) names <- gsub(sprintf("(^|:)(\\Q%s\\E)([^:]+)", factor), "\\1\\2[\\3]", names, perl = TRUE)
  gsub(" = ", "=", sub("TRUE$", "", names))
}

# What a result must show, given its estimates and the degrees of freedom of its t tests.
expected <- function(coef, se, df, nobs, glance = list(), level = 0.95) {
  list(
    terms = I(names(coef)), coef = I(coef), se = I(se), pvalue = I(2 * pt(-abs(coef / se), df)),
    lower = I(coef - qt((1 + level) / 2, df) * se), nobs = nobs, glance = glance
  )
}

# Sigma is that of weights with a mean of one.
weight_unit <- \(fit) if (is.null(fit$weights)) 1 else sqrt(mean(fit$weights))

# `type` is one of sandwich's; `keep` leaves out dummies that stand for absorbed effects.
from_lm <- function(fit, type = "const", keep = names(which(!is.na(coef(fit))))) {
  about <- summary(fit)
  glance <- list(r2 = about$r.squared, adj_r2 = about$adj.r.squared, sigma = about$sigma / weight_unit(fit), loglik = c(logLik(fit)))
  if (type == "const") glance$f <- about$fstatistic[["value"]]
  vcov <- if (type == "const") vcov(fit) else sandwich::vcovHC(fit, type)
  coef <- setNames(coef(fit)[keep], emfdsl_names(keep, names(fit$xlevels)))
  expected(coef, sqrt(diag(vcov))[keep], fit$df.residual, nobs(fit), glance)
}

from_fixest <- function(fit, level = 0.95) {
  glance <- list(r2 = r2(fit, "r2"), adj_r2 = r2(fit, "ar2"), sigma = sigma(fit) / weight_unit(fit))
  if (!is.null(fit$fixef_vars)) glance$within_r2 <- r2(fit, "wr2")
  if (is.null(fit$weights)) glance$loglik <- c(logLik(fit))  # with weights, emfdsl follows lm instead
  coef <- setNames(coef(fit), emfdsl_names(names(coef(fit))))
  values <- expected(coef, c(se(fit)), degrees_freedom(fit, "t"), nobs(fit), glance, level)
  stopifnot(all.equal(c(values$pvalue), c(pvalue(fit)), check.attributes = FALSE))
  values
}

cases <- list()

# Record that `spec` on `table` gives `values`. `terms` names the coefficients where R spells them otherwise.
case <- function(id, table, spec, values, terms = values$terms, rtol = 1e-7) {
  stopifnot(is.null(cases[[id]]), length(terms) == length(values$coef))
  values$terms <- I(terms)
  cases[[id]] <<- c(list(spec = spec, table = attr(table, "name"), rtol = rtol), values)
}

write_cases <- function(area, packages) {
  made_with <- c(paste("R", getRversion()), paste(packages, sapply(packages, \(name) format(packageVersion(name)))))
  jsonlite::write_json(
    list(made_with = made_with, cases = cases), file.path("tests/reference", area, "values.json"),
    auto_unbox = TRUE, digits = I(15), pretty = TRUE
  )
}
