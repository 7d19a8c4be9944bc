# What a fixest model has for emfdsl's glance().
fixest_statistics <- function(case, model, used) {
  found <- list(nobs = nobs(model))
  loglik <- log_likelihood(case, model, used)
  gain <- loglik - logLik(model)[1]
  likelihood <- list(loglik = loglik, aic = AIC(model) - 2 * gain, bic = BIC(model) - 2 * gain)
  if (!is_linear(model)) return(c(found, likelihood, pseudo_r2 = pseudo_r2(case, model, used, loglik)))
  found <- c(found, df = t_df(model), sigma = sqrt(model$sigma2 / mean(row_weights(model))))
  if (case$estimator == "iv") return(c(found, instrument_statistics(case, model, used)))
  if (nzchar(case$effects)) found$within_r2 <- r2(model, "wr2")
  c(found, r2 = r2(model, "r2")[[1]], adj_r2 = r2(model, "ar2")[[1]], likelihood)
}

log_likelihood <- function(case, model, used) {
  if (!amends(case, "likelihood")) return(logLik(model)[1])
  if (is_linear(model)) return(logLik(lm(model$residuals ~ 0, weights = model$weights))[1])
  weighted_likelihood(case, model, used, fitted(model))
}

weighted_likelihood <- function(case, model, used, means) {
  each <- if (case$estimator == "poisson") dpois(used$count, means, TRUE) else dbinom(used$event, 1, means, TRUE)
  sum(row_weights(model) * each) / mean(row_weights(model))
}

pseudo_r2 <- function(case, model, used, loglik) {
  if (!amends(case, "null_model")) return(r2(model, "pr2")[[1]])
  null <- glm.fit(
    rep(1, nrow(used)), used[[all.vars(model$fml)[1]]], row_weights(model), offset = model$offset,
    family = FAMILIES[[case$estimator]], control = list(epsilon = 1e-13)
  )
  1 - loglik / weighted_likelihood(case, model, used, null$fitted.values)
}

# Under iid errors alone, as fixest's Wu-Hausman test knows no others.
instrument_statistics <- function(case, model, used) {
  if (case$errors != "iid") return(list())
  tests <- fitstat(model, ~ ivwald1 + wh + sargan)
  first <- min(sapply(tests[startsWith(names(tests), "ivwald1")], \(test) test$stat))
  found <- list(first_stage_f = first, wu_hausman = tests$wh$stat)
  if (!is.list(tests$sargan)) return(found)
  c(found, sargan = if (amends(case, "sargan")) sargan(case, model, used) else tests$sargan$stat)
}

sargan <- function(case, model, used) {
  used$residual <- model$residuals
  terms <- paste(c(lags_as_columns(case$terms), sub(".*~", "", case$formula)), collapse = " + ")
  formula <- as.formula(paste("residual ~", terms, if (nzchar(case$effects)) "|", case$effects))
  nobs(model) * r2(feols(formula, used, weights = row_weights(model), fixef.tol = 1e-11), "r2")[[1]]
}
