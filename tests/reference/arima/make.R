# Reference values for ARIMA. helpers.R says how to run this, and test_arima_reference.py reads them.

source("tests/reference/helpers.R")

macro <- read_table("macro")
jobless <- read_table("unemployment")
builders <- jobless[jobless$industry == "Construction", ]
IN_CONSTRUCTION <- 'where(industry == "Construction")'

# `kappa` stands in for a diffuse start. `do.call` keeps the regressors in the call, where `predict` looks for them.
fit_fully <- function(y, order, seasonal = c(0, 0, 0), period = NA, xreg = NULL, ...) {
  do.call(arima, list(
    y, order, list(order = seasonal, period = period), xreg = xreg, kappa = 1e8, SSinit = "Rossignol2011",
    optim.control = list(reltol = 1e-14, maxit = 2000), ...
  ))
}

fits <- list()
arima_case <- function(id, table, spec, fit, newxreg = NULL, steps = 6, lags = 12) {
  coef <- setNames(coef(fit), sub("intercept", "Intercept", names(coef(fit))))
  glance <- list(sigma = sqrt(fit$sigma2), loglik = fit$loglik, aic = fit$aic, bic = BIC(fit))
  values <- expected(coef, sqrt(diag(fit$var.coef)), Inf, nobs(fit), glance)
  ahead <- predict(fit, steps, newxreg = newxreg)
  shocks <- tail(c(residuals(fit)), length(residuals(fit)) - length(fit$model$Delta))
  values$forecast <- list(fit = c(ahead$pred), se = c(ahead$se))
  values$ljung_box <- list(lags = lags, statistic = Box.test(shocks, lags, "Ljung-Box")$statistic[[1]])
  values$acf <- c(acf(shocks, 5, plot = FALSE, na.action = na.pass)$acf)[-1]
  values$pacf <- c(pacf(shocks, 5, plot = FALSE, na.action = na.pass)$acf)
  fits[[id]] <<- c(list(spec = spec, table = attr(table, "name")), values[setdiff(names(values), c("pvalue", "lower"))])
}

arima_case("ar", macro, "arima(unemployment ~ 1, order=[2, 0, 0])", fit_fully(macro$unemployment, c(2, 0, 0)))
arima_case("arma", macro, "arima(inflation ~ 1, order=[1, 0, 1])", fit_fully(macro$inflation[-1], c(1, 0, 1)))
arima_case(
  "no-mean", macro, "arima(diff(tbill) ~ 0, order=[0, 0, 2])",
  fit_fully(diff(macro$tbill), c(0, 0, 2), include.mean = FALSE)
)
arima_case("integrated", macro, "arima(unemployment ~ 1, order=[1, 1, 1])", fit_fully(macro$unemployment, c(1, 1, 1)))
arima_case("twice", macro, "arima(cpi ~ 1, order=[0, 2, 1])", fit_fully(macro$cpi, c(0, 2, 1)))
arima_case(
  "drift", macro, "arima(100 * log(gdp) ~ 1, order=[2, 1, 0], drift)",
  fit_fully(100 * log(macro$gdp), c(2, 1, 0), xreg = cbind(drift = 1:203)), cbind(drift = 204:209)
)
x <- cbind(tbill = macro$tbill, `log(gdp)` = log(macro$gdp))
past <- 1:196
arima_case(
  "regressors", macro, "arima(unemployment ~ tbill + log(gdp), order=[1, 1, 0]), where(year(quarter) < 2008)",
  fit_fully(macro$unemployment[past], c(1, 1, 0), xreg = x[past, ]), x[197:202, ]
)
arima_case(
  "regressor-and-mean", macro, "arima(inflation ~ tbill, order=[1, 0, 1]), where(year(quarter) < 2008)",
  fit_fully(macro$inflation[2:196], c(1, 0, 1), xreg = x[2:196, 1, drop = FALSE]), x[197:202, 1, drop = FALSE]
)
arima_case(
  "airline", jobless, paste("arima(rate ~ 1, order=[0, 1, 1], seasonal=[0, 1, 1, 12]),", IN_CONSTRUCTION),
  fit_fully(builders$rate, c(0, 1, 1), c(0, 1, 1), 12)
)
arima_case(
  "seasonal-ar", jobless, paste("arima(rate ~ 1, order=[1, 0, 0], seasonal=[2, 1, 0]),", IN_CONSTRUCTION),
  fit_fully(builders$rate, c(1, 0, 0), c(2, 1, 0), 12, method = "ML")
)
arima_case(
  "gaps", macro, "arima(unemployment ~ 1, order=[2, 0, 0]), where(mod(year(quarter), 7) != 3)",
  fit_fully(ifelse(as.integer(substr(macro$quarter, 1, 4)) %% 7 != 3, macro$unemployment, NA), c(2, 0, 0))
)
arima_case(
  "seasonal-gaps", jobless,
  paste("arima(rate ~ 1, order=[0, 1, 1], seasonal=[0, 1, 1]), where(year(month) != 2004 or month(month) > 5),", IN_CONSTRUCTION),
  fit_fully(replace(builders$rate, 49:53, NA), c(0, 1, 1), c(0, 1, 1), 12)
)

choices <- list()
choice <- function(id, table, spec, y, ...) {
  fit <- forecast::auto.arima(y, approximation = FALSE, ...)
  title <- trimws(sub("Regression with (.*) errors", "\\1", sub(" with non-zero mean", "", as.character(fit))))
  choices[[id]] <<- list(spec = spec, table = attr(table, "name"), title = title, aicc = fit$aicc)
}
for (name in c("gdp", "consumption", "investment", "government", "cpi")) {
  choice(name, macro, sprintf("arima(log(%s) ~ 1, order=auto)", name), log(macro[[name]]))
}
# From its usual start, R stops at ARIMA(1,1,1), whose AICc is higher by 6: its ARIMA(2,1,2) is on a lower peak.
choice("m1", macro, "arima(log(m1) ~ 1, order=auto)", log(macro$m1), start.p = 3)
choice("unemployment", macro, "arima(unemployment ~ 1, order=auto)", macro$unemployment)
for (name in c("Construction", "Government", "Agriculture", "Finance")) {
  spec <- sprintf('arima(rate ~ 1, order=auto, seasonal=auto), where(industry == "%s")', name)
  choice(name, jobless, spec, ts(jobless$rate[jobless$industry == name], frequency = 12))
}

jsonlite::write_json(
  list(made_with = c(paste("R", getRversion()), paste("forecast", packageVersion("forecast"))), fits = fits, choices = choices),
  "tests/reference/arima/series.json", auto_unbox = TRUE, digits = I(10), pretty = TRUE
)
