# Reference values for limited outcomes, quantiles, matching, dynamic panels and imputation. helpers.R says how to run
# this. A seed after the script's name draws another table and other specs; the stored ones are those of seed 1.

source("tests/reference/helpers.R")
suppressMessages({ library(plm); library(numDeriv) })
set.seed(as.integer(c(commandArgs(TRUE), 1)[1]))

# Firms that enter late and leave early, with an outcome of each kind.
simulate_firms <- function(firms = sample(130:170, 1), years = 2001:2007) {
  d <- expand.grid(year = years, firm = seq_len(firms))
  n <- nrow(d)
  effect <- rnorm(firms)[d$firm]
  d$sector <- c("bank", "mine", "shop")[d$firm %% 3 + 1]
  d$debt <- rnorm(n) + 0.3 * effect
  d$cash <- rexp(n)
  d$z <- rnorm(n)
  d$w <- runif(firms, 0.3, 3)[d$firm]
  d$first <- sample(c(0, 2003, 2005, 2006), firms, replace = TRUE)[d$firm]
  index <- 0.7 * d$debt - 0.3 * d$cash + 0.4 * (d$sector == "mine")
  shock <- rnorm(n)
  d$price <- d$z + 0.5 * shock + rnorm(n)
  d$y <- index + 0.3 * d$price + 0.7 * effect + shock + (d$first > 0 & d$year >= d$first) * (d$year - 2002) / 3
  d$sales <- ave(index + effect + shock, d$firm, FUN = \(x) stats::filter(x, 0.4, "recursive"))
  d$listed <- as.integer(0.4 + 0.4 * d$debt + d$z + 0.5 * shock + rnorm(n, sd = 0.9) > 0)
  d$pay <- ifelse(d$listed == 1, index + shock, NA)
  d$rating <- findInterval(index + rlogis(n), c(-1.5, 0, 1)) + 1
  d$exit <- c("bust", "sold", "stay")[max.col(outer(index, c(0, 1, -0.5)) - log(matrix(rexp(3 * n), n)))]
  d$patents <- rnbinom(n, size = 2, mu = exp(0.5 + 0.5 * index + 0.3 * effect))
  d$audited <- as.integer(0.6 * index + rlogis(n) > 0.6)
  d[] <- lapply(d, \(column) if (is.double(column)) round(column, 4) else column)
  d[d$year >= sample(2001:2003, firms, TRUE, c(4, 1, 1))[d$firm] & d$year <= sample(2006:2007, firms, TRUE)[d$firm], ]
}
write.csv(simulate_firms(), "tests/reference/models/firms.csv", row.names = FALSE, quote = FALSE, na = "")
d <- read_table("models/firms.csv")

one_of <- \(...) sample(list(...), 1)[[1]]
some_terms <- \() one_of("debt + cash", "debt + sector", "debt + cash + sector", "debt + cash + debt:cash")
matrix_of <- function(terms) {
  x <- model.matrix(reformulate(terms), d)
  `colnames<-`(x, emfdsl_names(colnames(x), "sector"))
}

# The spec's options, and what they mean. Under weights, the errors are robust unless they are clustered.
OPTIONS <- list(
  iid = list(text = "", w = rep(1, nrow(d))),
  robust = list(text = ", robust", w = rep(1, nrow(d)), by = seq_len(nrow(d))),
  weighted = list(text = ", weights(w)", w = d$w / mean(d$w), by = seq_len(nrow(d))),
  clustered = list(text = ", weights(w), cluster(firm)", w = d$w / mean(d$w), by = d$firm)
)
clustered <- \(influence, by) crossprod(rowsum(influence, by)) * length(unique(by)) / (length(unique(by)) - 1)

# Newton's steps from a package's fit, on numerical derivatives of each row's log-likelihood.
# The first parameters are the coefficients, and any after them are in `glance`.
by_likelihood <- function(rows, start, names, options, glance = \(theta) list()) {
  total <- \(theta) sum(options$w * rows(theta))
  theta <- unname(start) + 1e-3  # numDeriv takes poor steps at zero
  for (step in 1:7) theta <- theta - solve(hessian(total, theta, method.args = list(d = 0.01, zero.tol = 0.05, eps = 0.01)), grad(total, theta))
  vcov <- solve(-hessian(total, theta, method.args = list(d = 0.01, zero.tol = 0.05, eps = 0.01)))
  if (!is.null(options$by)) vcov <- clustered((options$w * jacobian(rows, theta)) %*% vcov, options$by)
  own <- seq_along(names)
  expected(setNames(theta[own], names), sqrt(diag(vcov))[own], Inf, nrow(d), c(list(loglik = total(theta)), glance(theta)))
}

for (name in names(OPTIONS)) {
  options <- OPTIONS[[name]]
  terms <- some_terms()
  x <- matrix_of(terms)
  k <- ncol(x)
  record <- \(model, spec, values) case(paste(model, name), d, paste0(spec, options$text), values, rtol = 1e-4)

  limits <- one_of(c(0, Inf), c(-Inf, 1), c(-0.5, 2))
  fit <- AER::tobit(reformulate(terms, "pmin(pmax(y, limits[1]), limits[2])"), limits[1], limits[2], data = d)
  rows <- function(theta) {
    mean <- c(x %*% theta[1:k])
    beyond <- pnorm(ifelse(d$y <= limits[1], limits[1] - mean, mean - limits[2]), 0, theta[k + 1], log.p = TRUE)
    ifelse(d$y <= limits[1] | d$y >= limits[2], beyond, dnorm(d$y, mean, theta[k + 1], TRUE))
  }
  written <- paste(paste0(c("lower=", "upper="), limits)[is.finite(limits)], collapse = ", ")
  values <- by_likelihood(rows, c(coef(fit), fit$scale), colnames(x), options, \(theta) list(sigma = theta[k + 1]))
  record("tobit", sprintf("tobit(y ~ %s, %s)", terms, written), values)

  for (link in c("logit", "probit")) {
    fit <- ordinal::clm(reformulate(terms, "factor(rating)"), data = d, link = link)
    rows <- function(theta) {
      below <- \(level) binomial(link)$linkinv(c(-Inf, theta[k + 0:2], Inf)[level] - c(x[, -1] %*% theta[1:(k - 1)]))
      log(below(d$rating + 1) - below(d$rating))
    }
    values <- by_likelihood(rows, c(fit$beta, fit$alpha), c(colnames(x)[-1], paste0("cut", 1:3)), options)
    record(paste0("o", link), sprintf("o%s(rating ~ %s)", link, terms), values)
  }

  levels <- c(base <- one_of("bust", "sold", "stay"), setdiff(sort(unique(d$exit)), base))
  fit <- nnet::multinom(reformulate(terms, "factor(exit, levels)"), d, trace = FALSE)
  rows <- function(theta) {
    index <- cbind(0, x %*% matrix(theta, k))
    index[cbind(seq_len(nrow(d)), match(d$exit, levels))] - log(rowSums(exp(index)))
  }
  values <- by_likelihood(rows, c(t(coef(fit))), paste0(rep(levels[-1], each = k), "::", colnames(x)), options)
  record("mlogit", sprintf('mlogit(exit ~ %s, base="%s")', terms, base), values)

  absorbs <- name %in% c("iid", "clustered")
  fit <- MASS::glm.nb(reformulate(c(terms, if (absorbs) "factor(year)"), "patents"), d)
  dummies <- cbind(x, if (absorbs) matrix_of("factor(year)")[, -1])
  order <- if (absorbs) c(2:ncol(dummies), 1) else seq_len(k)
  start <- c(setNames(coef(fit), emfdsl_names(names(coef(fit)), "sector"))[colnames(dummies)[order]], 1 / fit$theta)
  rows <- \(theta) dnbinom(d$patents, 1 / tail(theta, 1), mu = exp(c(dummies[, order] %*% head(theta, -1))), log = TRUE)
  values <- by_likelihood(rows, start, colnames(x)[(1 + absorbs):k], options, \(theta) list(alpha = tail(theta, 1)))
  record("negbin", sprintf("negbin(patents ~ %s%s)", terms, if (absorbs) " | year" else ""), values)

  z <- matrix_of("debt + z")
  rows <- function(theta) {
    chance <- c(z %*% theta[k + 1:3])
    residuals <- (d$pay - c(x %*% theta[1:k])) / theta[k + 4]
    given <- pnorm((chance + tanh(theta[k + 5]) * residuals) * cosh(theta[k + 5]), log.p = TRUE)
    ifelse(d$listed == 1, dnorm(residuals, log = TRUE) - log(theta[k + 4]) + given, pnorm(-chance, log.p = TRUE))
  }
  start <- c(coef(lm(d$pay ~ x - 1)), coef(glm(d$listed ~ z - 1, binomial("probit"))), 1, 0.4)
  start <- suppressWarnings(optim(start, \(theta) -sum(options$w * rows(theta)), method = "BFGS"))$par
  names <- c(paste0("pay::", colnames(x)), paste0("listed::", colnames(z)))
  values <- by_likelihood(rows, start, names, options, \(theta) list(sigma = theta[k + 4], rho = tanh(theta[k + 5])))
  record("heckman", sprintf("heckman(pay ~ %s, listed ~ debt + z)", terms), values)

  # Matching is one system of estimating equations: the first step's, and each group's mean.
  for (method in c("entropy", "ipw")) {
    equations <- function(theta) {
      odds <- exp(c(x %*% theta[1:k]))
      first <- d$audited - if (method == "ipw") odds / (1 + odds) else (1 - d$audited) * odds
      options$w * cbind(x * first, (1 - d$audited) * odds * (d$y - theta[k + 1]), d$audited * (d$y - theta[k + 1] - theta[k + 2]))
    }
    slopes <- \(theta) jacobian(\(at) colSums(equations(at)), theta)
    theta <- c(coef(glm(d$audited ~ x - 1, binomial())), 0, 0)
    for (step in 1:10) theta <- theta - solve(slopes(theta), colSums(equations(theta)))
    influence <- equations(theta) %*% solve(slopes(theta))[k + 2, ]
    se <- sqrt(c(clustered(influence, if (is.null(options$by)) seq_len(nrow(d)) else options$by)))
    record(method, sprintf("match(y ~ audited + %s, method=%s)", terms, method), expected(c(ATT = theta[[k + 2]]), se, Inf, nrow(d)))
  }
}

for (name in c("iid", "weighted")) for (q in c(0.5, round(runif(1, 0.1, 0.9), 2))) {
  terms <- one_of("debt + cash", "debt + cash + z", "debt + cash + debt:cash")  # dummies would leave several solutions
  fit <- quantreg::rq(reformulate(terms, "y"), q, d, weights = OPTIONS[[name]]$w)
  found <- coef(suppressWarnings(summary(fit, se = "nid")))
  values <- expected(setNames(found[, 1], emfdsl_names(rownames(found))), found[, 2], nrow(d) - nrow(found), nrow(d))
  case(paste("qreg", name, length(cases)), d, sprintf("qreg(y ~ %s, q=%s)%s", terms, q, OPTIONS[[name]]$text), values, rtol = 1e-4)
}

p <- pdata.frame(d, c("firm", "year"))
for (system in c(FALSE, TRUE)) for (steps in 1:2) for (collapse in c(FALSE, TRUE)) {
  last <- one_of(3, 4, 99)
  more <- one_of("", "lag(debt, 1:2)", "lag(debt, 2:3)")
  lags <- c(sprintf("lag(sales, 2:%d)", last), more[more != ""])
  fit <- suppressWarnings(pgmm(
    as.formula(paste("sales ~ lag(sales, 1) + debt + cash |", paste(lags, collapse = " + "))), p, effect = "twoways",
    model = c("onestep", "twosteps")[steps], collapse = collapse, transformation = if (system) "ld" else "d"
  ))
  about <- suppressWarnings(summary(fit, robust = TRUE))
  glance <- list(ar1 = c(about$m1$statistic), ar2 = c(about$m2$statistic), hansen = c(about$sargan$statistic))
  if (steps == 1) glance$hansen <- NULL  # plm's is not robust then
  if (system) glance[c("ar1", "ar2")] <- NULL  # docs/dynamic-panels.md says how plm's differ
  changes <- sum(!is.na(lag(p$sales, 2)))
  values <- expected(about$coefficients[1:3, 1], about$coefficients[1:3, 2], Inf, changes, glance)
  spec <- sprintf(
    "abond(sales ~ lag(sales, 1) + debt + cash | year, gmm=[%s], system=%s, steps=%d, collapse=%s), panel(firm, year)",
    sub("99", "inf", paste(lags, collapse = ", ")), tolower(system), steps, tolower(collapse)
  )
  case(paste("abond", system, steps, collapse), d, spec, values, rtol = 1e-5)
}

fit <- plm(y ~ price + debt - 1 | debt + z + cash - 1, p, model = "fd")
values <- expected(coef(fit), sqrt(diag(vcov(fit))), fit$df.residual, nobs(fit))
case("fd instruments", d, "fd(y ~ debt | price ~ z + cash), panel(firm, year)", values)
fit <- plm(y ~ price + debt | debt + z + cash, p, model = "random")
values <- expected(setNames(coef(fit), emfdsl_names(names(coef(fit)))), sqrt(diag(vcov(fit))), Inf, nobs(fit))
case("re instruments", d, "re(y ~ debt | price ~ z + cash), panel(firm, year)", values, rtol = 1e-6)

# Imputation with dummies, and Theorem 3's variance from each row's weight in the estimate.
for (name in c("iid", "weighted")) {
  terms <- one_of(NULL, "debt", c("debt", "cash"))
  kept <- ave(d$first == 0 | d$year < d$first, d$firm, FUN = any)
  e <- transform(d, w = OPTIONS[[name]]$w, on = first > 0 & year >= first)[kept, ]
  x <- model.matrix(reformulate(c("factor(firm)", "factor(year)", terms)), e)
  inverse <- solve(crossprod(x, x * e$w * !e$on))
  residuals <- c(e$y - x %*% inverse %*% crossprod(x, e$y * e$w * !e$on))
  shares <- e$w * e$on / sum(e$w * e$on)
  v <- shares - c((x * e$w * !e$on) %*% inverse %*% crossprod(x, shares))
  of_cell <- \(values) ave(values, e$first, e$year, FUN = sum)
  errors <- residuals - e$on * of_cell(v^2 * residuals) / of_cell(v^2)
  values <- expected(c(ATT = sum(v * e$y)), sqrt(sum(rowsum(v * errors, e$firm)^2)), Inf, nrow(e))
  spec <- sprintf("did(y ~ %s, method=imputation), panel(firm, year)", paste(c("cohort(first)", terms), collapse = " + "))
  case(paste("imputation", name), d, paste0(spec, OPTIONS[[name]]$text), values)
}

d$row <- seq_len(nrow(d))
for (adjust in c("dr", "ipw", "reg")) for (control in c("never", "notyet")) {
  terms <- if (adjust != "dr") one_of("debt", c("debt", "z"))
  weights <- one_of(NULL, "w")
  cells <- suppressWarnings(did::att_gt(
    "y", "year", "row", "first", reformulate(c("1", terms)), d, panel = FALSE, est_method = adjust, weightsname = weights,
    control_group = paste0(control, "treated"), bstrap = FALSE, cband = FALSE
  ))
  found <- did::aggte(cells, "group", bstrap = FALSE, cband = FALSE)
  spec <- sprintf(
    "did(y ~ %s, adjust=%s, control=%s), time(year)%s",
    paste(c("cohort(first)", terms), collapse = " + "), adjust, control, if (is.null(weights)) "" else ", weights(w)"
  )
  case(paste("cross-sections", adjust, control), d, spec, expected(c(ATT = found$overall.att), found$overall.se, Inf, nrow(d)), rtol = 1e-5)
}

# DRDID's doubly robust error is not quite the derivative of its own estimate in the rows' weights, so that is taken.
e <- subset(d, first %in% c(0, 2005) & year %in% 2004:2005)
effect <- \(w) DRDID::drdid_rc(e$y, 1 * (e$year == 2005), 1 * (e$first > 0), cbind(1, e$debt), i.weights = w)$ATT
values <- expected(c(ATT = effect(e$w)), sqrt(sum((e$w * grad(effect, e$w, method.args = list(r = 2, d = 0.01)))^2)), Inf, nrow(e))
spec <- "did(y ~ cohort(first) + debt), time(year), weights(w), where(first in [0, 2005] and year in [2004, 2005])"
case("cross-sections dr covariates", d, spec, values, rtol = 1e-4)

write_cases("models", c("AER", "ordinal", "nnet", "MASS", "numDeriv", "quantreg", "plm", "did", "DRDID"))
