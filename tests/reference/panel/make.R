# Reference values for the panel estimators, Hausman's test and systems. helpers.R says how to run this.

source("tests/reference/helpers.R")
suppressMessages({ library(plm); library(systemfit) })

# Unbalanced, with gaps, singletons, missing values and shuffled rows. `region` does not change within a worker.
messy <- read_table("linear/messy.csv")
grunfeld <- read_table("grunfeld")
complete <- na.omit(messy[c("worker", "year", "region", "y", "x1", "x2", "z")])
complete <- complete[order(complete$worker, complete$year), ]
weighted <- subset(messy, w > 0 & !is.na(y + x1 + x2))
no_singletons <- function(d) d[d$worker %in% d$worker[duplicated(d$worker)], ]

on_messy <- function(id, spec, values) case(id, messy, paste0(spec, ", panel(worker, year)"), values)
in_plm <- function(formula, model, d = complete, ...) plm(formula, d, index = c("worker", "year"), model = model, ...)
with_glance <- function(values, ...) modifyList(values, list(glance = c(...)))
statistics <- function(name, test) setNames(list(c(test$statistic)[[1]], c(test$p.value)[[1]]), paste0(name, c("", "_pvalue")))

# Stata's three R², from their definition.
three_r2 <- function(d, coef, formula = ~ x1 + x2, w = rep(1, nrow(d))) {
  x <- model.matrix(formula, d)[, -1]
  pair <- cbind(d$y, x %*% tail(coef, ncol(x)))
  means <- rowsum(w * pair, d$worker) / c(rowsum(w, d$worker))
  r2 <- \(pair, w) cov.wt(pair, w, cor = TRUE)$cor[1, 2]^2
  list(
    within_r2 = r2(pair - means[as.character(d$worker), ], w), between_r2 = cor(means)[1, 2]^2, overall_r2 = r2(pair, w)
  )
}

# Products of scores that are up to `lags` periods apart in one entity, under Bartlett's weights.
bartlett <- function(scores, entity, time, lags) {
  t(scores) %*% (outer(entity, entity, "==") * pmax(1 - abs(outer(time, time, "-")) / (lags + 1), 0)) %*% scores
}

# Pooled and within ----------------------------------------------------------------------------------------------

fit <- lm(y ~ x1 + x2, complete)
on_messy("pooled", "pooled(y ~ x1 + x2)", with_glance(from_lm(fit), three_r2(complete, coef(fit))))
fit <- lm(y ~ x1 + x2, weighted, weights = w)
on_messy("pooled-weights", "pooled(y ~ x1 + x2), weights(w), robust",
  with_glance(from_lm(fit, "HC1"), three_r2(weighted, coef(fit), w = weighted$w)))

for (effects in c("entity", "time", "both")) {
  d <- if (effects == "time") complete else no_singletons(complete)
  fit <- in_plm(y ~ x1 + x2, "within", d, effect = c(entity = "individual", time = "time", both = "twoways")[[effects]])
  glance <- three_r2(d, coef(fit))
  if (effects != "entity") glance$within_r2 <- r.squared(fit)
  glance <- c(glance, statistics("effects_f", pFtest(fit, in_plm(y ~ x1 + x2, "pooling", d))))
  on_messy(paste0("fe-", effects), sprintf("fe(y ~ x1 + x2, effects=%s)", effects),
    expected(coef(fit), sqrt(diag(vcov(fit))), df.residual(fit), nobs(fit), glance))
}

d <- no_singletons(weighted)
fit <- feols(y ~ x1 + x2 | worker, d, weights = ~w, cluster = ~worker)
f <- anova(lm(y ~ x1 + x2, d, weights = w), lm(y ~ x1 + x2 + factor(worker), d, weights = w))$F[2]
on_messy("fe-weights-cluster", "fe(y ~ x1 + x2), weights(w), cluster(worker)",
  with_glance(from_fixest(fit), three_r2(d, coef(fit), w = d$w), effects_f = f))

# Between and first differences ----------------------------------------------------------------------------------

fit <- in_plm(y ~ x1 + x2, "between")
on_messy("be", "be(y ~ x1 + x2)", expected(setNames(coef(fit), emfdsl_names(names(coef(fit)))),
  sqrt(diag(vcov(fit))), df.residual(fit), nobs(fit), three_r2(complete, coef(fit))))
means <- aggregate(cbind(y, x1, x2) ~ worker + region, complete, mean)
on_messy("be-hc3", "be(y ~ x1 + x2), robust(hc3)", from_lm(lm(y ~ x1 + x2, means), "HC3"))
on_messy("be-cluster", "be(y ~ x1 + x2), cluster(region)", from_fixest(feols(y ~ x1 + x2, means, cluster = ~region)))

# By the calendar, so that no change spans a gap.
changes <- merge(complete, transform(complete, year = year + 1), by = c("worker", "year"), suffixes = c("", "_before"))
changes <- transform(changes, y = y - y_before, x1 = x1 - x1_before, x2 = x2 - x2_before)
fit <- lm(y ~ 0 + x1 + x2, changes)
on_messy("fd", "fd(y ~ x1 + x2)", with_glance(from_lm(fit), three_r2(complete, coef(fit))))
on_messy("fd-weights", "fd(y ~ x1 + x2), weights(z), robust", from_lm(update(fit, weights = z), "HC1"))
on_messy("fd-cluster", "fd(y ~ x1 + x2), cluster(worker)", expected(coef(fit),
  sqrt(diag(sandwich::vcovCL(fit, ~worker, type = "HC1"))), length(unique(changes$worker)) - 1, nobs(fit)))

# Random effects -------------------------------------------------------------------------------------------------

formula <- y ~ x1 + x2 + region
random <- in_plm(formula, "random")
components <- ercomp(random)
theta <- tapply(components$theta, complete$worker, mean)
from_re <- function(vcov, glance = list()) {
  coef <- setNames(coef(random), emfdsl_names(names(coef(random)), "region"))
  expected(coef, sqrt(diag(vcov)), Inf, nobs(random), glance)
}
on_messy("re", "re(y ~ x1 + x2 + region)", from_re(vcov(random), c(
  list(
    sigma_u = sqrt(components$sigma2[["id"]]), sigma_e = sqrt(components$sigma2[["idios"]]),
    rho = components$sigma2[["id"]] / sum(components$sigma2),
    theta = mean(theta), theta_min = min(theta), theta_max = max(theta), chi2 = c(pwaldtest(random)$statistic)[[1]]
  ),
  three_r2(complete, coef(random), formula), statistics("breusch_pagan", plmtest(in_plm(formula, "pooling"), type = "bp"))
)))
on_messy("re-cluster", "re(y ~ x1 + x2 + region), cluster(worker)", from_re(vcovHC(random, type = "sss")))
on_messy("re-robust", "re(y ~ x1 + x2 + region), robust", from_re(vcovHC(random, "white1", "HC1")))
on_messy("re-dk", "re(y ~ x1 + x2 + region), dk(2)", from_re(vcovSCC(random, type = "sss", maxlag = 2)))
x <- model.matrix(random)
meat <- bartlett(x * c(resid(random)), complete$worker, complete$year, 2) * 12 / 11 * (nrow(x) - 1) / (nrow(x) - ncol(x))
on_messy("re-nw", "re(y ~ x1 + x2 + region), nw(2)", from_re(solve(crossprod(x)) %*% meat %*% solve(crossprod(x))))

# Systems --------------------------------------------------------------------------------------------------------

# `meat` turns the observations' GLS scores into the middle of the sandwich.
from_system <- function(fit, meat = NULL, nobs = nrow(resid(fit))) {
  coef <- setNames(coef(fit), sub("_", "::", emfdsl_names(names(coef(fit)))))
  errors <- as.matrix(resid(fit))
  correlations <- cov2cor(fit$residCovEst)
  r2 <- lapply(fit$eq, \(equation) summary(equation)$r.squared)
  glance <- setNames(r2, paste0("r2::", sapply(fit$eq, `[[`, "eqnLabel")))
  glance$breusch_pagan <- nrow(errors) * sum(correlations[upper.tri(correlations)]^2)
  vcov <- vcov(fit)
  if (!is.null(meat)) {
    multipliers <- errors %*% solve(fit$residCovEst)
    scores <- do.call(cbind, lapply(seq_along(fit$eq), \(j) model.matrix(fit$eq[[j]]) * multipliers[, j]))
    vcov <- vcov %*% meat(scores) %*% vcov
  }
  c(expected(coef, sqrt(diag(vcov)), Inf, nobs, glance), list(vcov = unname(vcov)))
}
in_systemfit <- function(formulas, d) systemfit(formulas, "SUR", data = d, methodResidCov = "noDfCor")

fit <- in_systemfit(list(y = y ~ x1 + x2, z = z ~ x1, x2 = x2 ~ year), complete)
n <- nrow(complete)
groups <- length(unique(complete$worker))
spec <- "sur(y ~ x1 + x2, z ~ x1, x2 ~ year)"
on_messy("sur", spec, from_system(fit))
on_messy("sur-robust", paste0(spec, ", robust"), from_system(fit, \(s) crossprod(s) * n / (n - 3)))
on_messy("sur-cluster", paste0(spec, ", cluster(worker)"),
  from_system(fit, \(s) crossprod(rowsum(s, complete$worker)) * groups / (groups - 1) * (n - 1) / (n - 3)))
on_messy("sur-nw", paste0(spec, ", nw(2)"),
  from_system(fit, \(s) bartlett(s, complete$worker, complete$year, 2) * 12 / 11 * (n - 1) / (n - 3)))

firms <- sort(unique(grunfeld$firm), method = "radix")
long <- transform(grunfeld, firm = match(firm, firms) + 10)
fit <- in_systemfit(inv ~ value + capital, pdata.frame(long, c("firm", "year")))
across <- function(id, options, meat = NULL) {
  values <- from_system(fit, meat, nobs = 200)
  names(values$glance)[1:10] <- paste0("r2::", firms)
  values$vcov <- NULL
  case(id, grunfeld, paste0("sur(inv ~ value + capital, across=firm)", options), values,
    terms = paste0(rep(firms, each = 3), "::", c("Intercept", "value", "capital")))
}
across("sur-across", "")
across("sur-across-nw", ", nw(2)", \(s) bartlett(s, rep(1, 20), 1:20, 2) * 20 / 17)

write_cases("panel", c("plm", "systemfit", "fixest", "sandwich"))

# What is not a fit's own: Hausman's test and the effects, for test_panel.py --------------------------------------

hausman <- function(test) list(statistic = c(test$statistic)[[1]], df = c(test$parameter)[[1]], pvalue = c(test$p.value)[[1]])

# Mundlak's regression, on plm's quasi-demeaned data. With these regressors the contrast is not positive definite.
gls <- in_plm(y ~ x1 + x2 + z, "random")
deviations <- sapply(complete[c("x1", "x2", "z")], \(x) x - ave(x, complete$worker))
augmented <- lm(c(pmodel.response(gls)) ~ 0 + model.matrix(gls) + deviations)
mundlak <- function(vcov) {
  added <- 5:7
  statistic <- c(coef(augmented)[added] %*% solve(vcov[added, added], coef(augmented)[added]))
  list(statistic = statistic, df = 3, pvalue = pchisq(statistic, 3, lower.tail = FALSE))
}

jsonlite::write_json(
  list(
    contrast = hausman(phtest(inv ~ value + capital, data = grunfeld, index = c("firm", "year"))),
    regression = mundlak(vcov(augmented)),
    clustered = mundlak(sandwich::vcovCL(augmented, complete$worker, type = "HC1")),
    fixed = unname(c(plm::fixef(in_plm(y ~ x1 + x2, "within", no_singletons(complete))))),
    random = unname(ranef(random))
  ),
  "tests/reference/panel/after.json", auto_unbox = TRUE, digits = I(15), pretty = TRUE
)
