# Reference values for margins, contrasts and functions of coefficients. helpers.R says how to run this.

source("tests/reference/helpers.R")
library(marginaleffects)
library(splines)

d <- read_table("linear/messy.csv")
complete <- subset(d, complete.cases(y, x1, x2, z, w, grade, worker) & w > 0)
usable <- ", where(w > 0 and not (missing(y + x1 + x2 + z + worker) or missing(grade)))"
precise <- list("fdcenter", eps = 0.1)  # these averages are linear in the coefficients

# `found` is a table from marginaleffects, or any other with its two columns.
after <- function(id, spec, then, fit, found, terms, df = df.residual(fit)) {
  values <- expected(setNames(found$estimate, terms), found$std.error, df, nobs(fit), list(df = df))
  case(id, d, paste0(spec, usable), c(values, then = then), rtol = 1e-5)
}

spec <- "y ~ x1*grade + I(x1^2) + bs(z, df=4) + log(w):x2"
fit <- lm(y ~ x1 * grade + I(x1^2) + bs(z, df = 4) + log(w):x2, complete)
slopes <- \(...) suppressWarnings(avg_slopes(fit, ..., numderiv = precise, eps = 1e-4))
grades <- sort(unique(complete$grade))
after("through terms", spec, "margins w, x1, x2, z", fit, slopes(variables = c("w", "x1", "x2", "z")), c("w", "x1", "x2", "z"))
after("factor", spec, "margins grade", fit, slopes(variables = "grade"), sprintf("grade[%s]", grades[-1]))
after("by group", spec, "margins x1, by=grade", fit, slopes(variables = "x1", by = "grade"), sprintf("x1 (grade=%s)", grades))
after(
  "at values", spec, 'margins x1, at="x1=[-1, 2]"', fit,
  rbind(slopes(variables = "x1", newdata = transform(complete, x1 = -1)), slopes(variables = "x1", newdata = transform(complete, x1 = 2))),
  c("x1 (x1=-1)", "x1 (x1=2)")
)
after("means", spec, "means grade", fit, avg_predictions(fit, variables = "grade", numderiv = precise), sprintf("grade[%s]", grades))
after(
  "previous", spec, "contrasts grade, against=previous", fit,
  avg_comparisons(fit, variables = list(grade = "sequential"), numderiv = precise),
  sprintf("grade[%s] - grade[%s]", grades[-1], head(grades, -1))
)

fit <- lm(y ~ poly(x1, 3) * x2 + scale(z), complete, weights = w)
after(
  "weights and clusters", "y ~ poly(x1, 3)*x2 + scale(z), weights(w), cluster(worker)", "margins", fit,
  slopes(wts = "w", vcov = sandwich::vcovCL(fit, complete$worker, type = "HC1")), c("x1", "x2", "z"),
  df = length(unique(complete$worker)) - 1
)

d <- read_table("engel")
usable <- ""
for (formula in c("food ~ income", "food ~ log(income)", "food ~ I(1/income)")) {
  fit <- lm(formula, d)
  found <- avg_slopes(fit, slope = "eyex", numderiv = "richardson", eps = 1e-3)
  after(formula, formula, "elasticities", fit, found, "income")
}
fit <- lm(food ~ income, d)
peak <- car::deltaMethod(fit, "log(b0) / sqrt(b1)", parameterNames = c("b0", "b1"))
after("function", "food ~ income", "estimate f = log(Intercept) / sqrt(income)", fit, list(estimate = peak$Estimate, std.error = peak$SE), "f")

write_cases("after", c("marginaleffects", "car", "sandwich"))
