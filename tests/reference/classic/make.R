# Reference values for t tests, analyses of variance and power. helpers.R says how to run this.
# The t tests are ordinary cases; test_classic.py reads the others.

source("tests/reference/helpers.R")

d <- read_table("linear/messy.csv")
from_t <- function(found, nobs, name = "difference", level = 0.95) {
  value <- setNames(found$statistic * found$stderr, name)
  values <- expected(value, found$stderr, found$parameter[[1]], nobs, list(df = found$parameter[[1]]), level)
  stopifnot(all.equal(c(values$pvalue, values$lower), c(found$p.value, found$conf.int[1]), check.attributes = FALSE))
  values
}
two <- subset(d, grade != "middle" & is.finite(y))
case("welch", d, 'ttest(y ~ grade), where(grade != "middle")', from_t(t.test(y ~ grade, two), nrow(two)))
case(
  "pooled", d, 'ttest(y ~ grade, equal=true), where(grade != "middle"), level(0.9)',
  from_t(t.test(y ~ grade, two, var.equal = TRUE, conf.level = 0.9), nrow(two), level = 0.9)
)
case("one sample", d, "ttest(y - 0.5 ~ 1)", from_t(t.test(d$y - 0.5), sum(is.finite(d$y)), "mean"))
firms <- read_table("grunfeld")
few <- subset(firms, year < 1937)
case("few rows", firms, "ttest(inv ~ I(value > 1000)), where(year < 1937)", from_t(t.test(inv ~ I(value > 1000), few), 20))
early <- subset(firms, year == 1940)
late <- subset(firms, year == 1950)
stopifnot(early$firm == late$firm)
case("paired", firms, "ttest(inv ~ year, paired=true), where(year in [1940, 1950])", from_t(t.test(early$inv, late$inv, paired = TRUE), 10))
write_cases("classic", character())

options(contrasts = c("contr.sum", "contr.poly"))
tables <- list()
terms_of <- function(spec, found) {
  found <- found[!rownames(found) %in% c("(Intercept)", "Residuals"), ]
  tables[[spec]] <<- list(df = I(found$Df), statistic = I(found$F), pvalue = I(found[["Pr(>F)"]]))
  if (!is.null(found[["Sum Sq"]])) tables[[spec]]$sum_sq <<- I(found[["Sum Sq"]])
}
formulas <- c(
  "y ~ grade", "y ~ x1 + grade", "y ~ grade*region", "y ~ grade*region*x1", "y ~ grade/region + poly(x2, 2)",
  "y ~ grade*factor(year) + x1:grade", "y ~ grade*region*I(z > 0.5)"
)
for (formula in formulas) {
  fit <- lm(formula, subset(d, !is.na(x2)))
  spec <- \(type) sprintf("anova(%s, type=%d), where(not missing(x2))", sub("I(z > 0.5)", "C(z > 0.5)", formula, fixed = TRUE), type)
  terms_of(spec(1), anova(fit))
  for (type in 2:3) terms_of(spec(type), car::Anova(fit, type = type))
}
fit <- lm(y ~ grade * region, subset(d, !(grade == "senior" & region == "south")))
empty <- 'anova(y ~ grade*region, type=%d), where(not (grade == "senior" and region == "south"))'
terms_of(sprintf(empty, 1), anova(fit))
terms_of(sprintf(empty, 2), car::Anova(fit, type = 2))
terms_of("anova(y ~ grade*region + x1, type=3), robust(hc3)", car::Anova(lm(y ~ grade * region + x1, d), type = 3, white.adjust = "hc3"))

tukey <- as.data.frame(TukeyHSD(aov(y ~ industry, d))$industry)

answers <- list()
means <- \(...) power.t.test(..., strict = TRUE, tol = 1e-12)
shares <- \(...) power.prop.test(..., tol = 1e-12)
answers[["power(effect=0.5, power=0.8)"]] <- means(delta = 0.5, power = 0.8)$n
answers[["power(effect=-3, sd=2, power=0.99, alpha=0.001)"]] <- means(delta = 3, sd = 2, power = 0.99, sig.level = 0.001)$n
answers[["power(effect=7, power=0.8)"]] <- means(delta = 7, power = 0.8)$n
answers[["power(effect=0.001, power=0.9, alpha=5e-8)"]] <- means(delta = 0.001, power = 0.9, sig.level = 5e-8)$n
answers[["power(n=12, power=0.9)"]] <- means(n = 12, power = 0.9)$delta
answers[["power(n=10, effect=0.1)"]] <- means(n = 10, delta = 0.1)$power
answers[["power(n=30, effect=0.4, ratio=2.5)"]] <- pwr::pwr.t2n.test(30, 75, 0.4)$power
answers[["power(n=30, effect=0.4, ratio=0.2, alpha=0.1)"]] <- pwr::pwr.t2n.test(30, 6, 0.4, 0.1)$power
answers[["power(n=200, effect=0.4, icc=0.1, size=25)"]] <- means(n = 8, delta = 0.4, sd = sqrt(0.1 + 0.9 / 25))$power
answers[["power(p1=0.3, p2=0.25, power=0.8)"]] <- shares(p1 = 0.3, p2 = 0.25, power = 0.8)$n
answers[["power(p1=0.02, p2=0.03, n=2000, alpha=0.01)"]] <- shares(2000, 0.02, 0.03, 0.01)$power
answers[["power(p1=0.5, n=50, power=0.9)"]] <- shares(50, 0.5, power = 0.9)$p2
answers[["power(y ~ x1 + grade, effect=0.3, power=0.8)"]] <- means(delta = 0.3, sd = sigma(lm(y ~ x1 + grade, d)), power = 0.8)$n

jsonlite::write_json(
  list(
    made_with = c(paste("R", getRversion()), paste("car", packageVersion("car")), paste("pwr", packageVersion("pwr"))),
    anova = tables, tukey = as.list(tukey), power = answers
  ),
  "tests/reference/classic/tables.json",
  auto_unbox = TRUE, digits = I(15), pretty = TRUE
)
