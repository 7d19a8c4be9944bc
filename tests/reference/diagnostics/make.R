# Diagnostics from lmtest, car and tseries, for tests/estimators/test_diagnostics.py. From the repository's root:
#
#     Rscript tests/reference/diagnostics/make.R

source("tests/reference/helpers.R")
library(lmtest)

checks <- list()

# Record that `call` on the fit of `spec` gives R's `test`.
check <- function(table, spec, call, statistic, pvalue = NULL) {
  if (inherits(statistic, "htest")) return(check(table, spec, call, statistic$statistic, statistic$p.value))
  found <- list(table = attr(table, "name"), spec = spec, call = call, statistic = I(unname(c(statistic))))
  checks[[length(checks) + 1]] <<- c(found, if (!is.null(pvalue)) list(pvalue = unname(c(pvalue))))
}

macro <- read_table("macro")
spec <- "unemployment ~ tbill + log(gdp) + m1, time(quarter)"
fit <- lm(unemployment ~ tbill + log(gdp) + m1, macro)
check(macro, spec, "breusch_pagan", bptest(fit))
check(macro, spec, "breusch_pagan studentize=false", bptest(fit, studentize = FALSE))
check(macro, spec, "white", bptest(fit, ~ polym(tbill, log(gdp), m1, degree = 2), data = macro))
check(macro, spec, "breusch_godfrey", bgtest(fit))
check(macro, spec, "breusch_godfrey 4", bgtest(fit, 4))
check(macro, spec, "reset", resettest(fit))
check(macro, spec, "reset 4", resettest(fit, 2:4))
check(macro, spec, "jarque_bera", tseries::jarque.bera.test(resid(fit)))
check(macro, spec, "vif", car::vif(fit))

for (type in c("HC1", "HC3")) {
  index <- c(scale(fitted(fit)))  # raw powers would cost the sandwich half its digits
  wider <- lm(unemployment ~ tbill + log(gdp) + m1 + I(index^2) + I(index^3), macro)
  wald <- waldtest(fit, wider, vcov = \(model) sandwich::vcovHC(model, type))
  check(macro, sprintf("%s, robust(%s)", spec, type), "reset", wald$F[2], wald$`Pr(>F)`[2])
}

spec <- "diff(log(investment)) ~ diff(log(gdp)), time(quarter), where(population < 215)"
fit <- lm(diff(log(investment)) ~ diff(log(gdp)), subset(macro, population < 215))
check(macro, spec, "durbin_watson", dwtest(fit, exact = TRUE, iterations = 100))
check(macro, spec, "durbin_watson two-sided", dwtest(fit, alternative = "two.sided", exact = TRUE, iterations = 100))

longley <- read_table("longley")
fit <- lm(employed ~ ., longley)
check(longley, paste("employed ~", paste(names(longley)[-2], collapse = " + ")), "vif", car::vif(fit))

spec <- "unemployment ~ tbill + m1, weights(population), time(quarter)"
fit <- lm(unemployment ~ tbill + m1, macro, weights = population)
scaled <- with(macro, lm(I(unemployment * sqrt(population)) ~ 0 + I(model.matrix(fit) * sqrt(population))))
score <- car::ncvTest(fit, ~ tbill + m1)
wider <- anova(fit, update(fit, ~ . + I(fitted(fit)^2) + I(fitted(fit)^3)))
check(macro, spec, "breusch_pagan studentize=false", score$ChiSquare, score$p)
check(macro, spec, "breusch_pagan", bptest(scaled, ~ tbill + m1, data = macro))
check(macro, spec, "breusch_godfrey 2", bgtest(scaled, 2))
check(macro, spec, "reset", wider$F[2], wider$`Pr(>F)`[2])
check(macro, spec, "vif", car::vif(fit))

grunfeld <- read_table("grunfeld")
spec <- "inv ~ value + capital | firm"
fit <- lm(inv ~ value + capital + firm, grunfeld)
index <- c(as.matrix(grunfeld[c("value", "capital")]) %*% coef(fit)[2:3])
wider <- anova(fit, update(fit, ~ . + I(index^2) + I(index^3)))
check(grunfeld, spec, "breusch_pagan", bptest(fit, ~ value + capital, data = grunfeld))
check(grunfeld, spec, "reset", wider$F[2], wider$`Pr(>F)`[2])
check(grunfeld, spec, "vif", car::vif(lm(inv ~ I(value - ave(value, firm)) + I(capital - ave(capital, firm)), grunfeld)))

versions <- sapply(c("lmtest", "car", "tseries"), \(name) paste(name, packageVersion(name)))
jsonlite::write_json(
  list(made_with = unname(versions), checks = checks), "tests/reference/diagnostics/lmtest.json",
  auto_unbox = TRUE, digits = I(15), pretty = TRUE
)
