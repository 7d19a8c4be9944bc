# A case by feols or feglm, with their defaults but for tighter convergence.
FAMILIES <- list(logit = binomial("logit"), probit = binomial("probit"), poisson = poisson())

ask_fixest <- function(case, df) {
  model <- fixest_model(case, df)
  used <- df[obs(model), ]
  if (amends(case, "degenerate")) refuse_degenerate(model)
  if (!is_linear(model) && !model$convStatus) stop("feglm did not converge")
  table <- coeftable(model)
  if (!is_linear(model) && case$errors == "iid") table <- with_errors(table, inverse_information(model), Inf)
  if (amends(case, "calendar")) table <- with_errors(table, calendar_vcov(case, model, used), t_df(model))
  if (amends(case, "leverage")) table <- with_errors(table, leverage_vcov(case, model, used), t_df(model))
  if (amends(case, "floor")) table[table[, 2] < 2e-8, c(2, 4)] <- NA
  if (amends(case, "unidentified")) table[rests_on_one_cluster(case, model, used), c(2, 4)] <- NA
  reply(table, fixest_statistics(case, model, used))
}

fixest_model <- function(case, df) {
  if (amends(case, "net_outcome")) {
    df$y <- df$y - df$off
    case$offset <- NULL
  }
  if (amends(case, "renamed_cluster")) {
    df$copy <- df[[case$arguments]]
    case$arguments <- "copy"
  }
  # fixest's own lags are used unless rows have gone, or it needs a leverage, for which it cannot lag.
  keeps_lags <- is.null(case$where) && !amends(case, "rows") && !any(case$arguments %in% c("hc2", "hc3"))
  arguments <- Filter(Negate(is.null), list(
    fml = as.formula(if (keeps_lags) case$formula else lags_as_columns(case$formula)), data = quote(df),
    weights = if (!is.null(case$weights)) ~w, offset = if (!is.null(case$offset)) ~off, vcov = fixest_vcov(case),
    panel.id = ~ firm + year, panel.time.step = "unitary", fixef.tol = 1e-11
  ))
  family <- FAMILIES[[case$estimator]]
  if (is.null(family)) return(do.call("feols", arguments))
  do.call("feglm", c(arguments, list(family = quote(family), glm.tol = 3e-13, glm.iter = 200)))
}

refuse_degenerate <- function(model) {
  stopifnot(nobs(model) > model$nparams)
  if (!is_linear(model)) stopifnot(model$family$variance(fitted(model)) > 1e-8)
}

fixest_vcov <- function(case) {
  if (amends(case, "leverage")) return("hetero")
  given <- unlist(case$arguments)
  lags <- if (length(given)) paste0("(", given, ")")
  switch(case$errors,
    iid = "iid",
    robust = if (is.null(given)) "hetero" else if (given == "hc0") hetero ~ ssc(K.adj = FALSE) else given,
    cluster = reformulate(given, "cluster"),
    nw = as.formula(paste0("NW", lags, " ~ firm + year")),
    dk = as.formula(paste0("DK", lags, " ~ year"))
  )
}

is_linear <- function(model) model$method_type == "feols"
t_df <- function(model) if (is_linear(model)) degrees_freedom(model, "t") else Inf
row_weights <- function(model) if (is.null(model$weights)) rep(1, nobs(model)) else model$weights
inverse_information <- function(model) model$cov.iid * mean(row_weights(model))
influence <- function(model) model$scores %*% (model$cov.iid / if (is_linear(model)) model$sigma2 else 1)

# fixest's scores and corrections, with Bartlett's weights on the distance in years.
calendar_vcov <- function(case, model, used) {
  periods <- length(unique(used$year))
  lags <- if (length(case$arguments)) as.numeric(case$arguments) else floor(periods^0.25)
  kernel <- pmax(1 - abs(outer(used$year, used$year, "-")) / (lags + 1), 0)
  if (case$errors == "nw") kernel <- kernel * outer(used$firm, used$firm, "==")
  correction <- periods / (periods - 1) * (nobs(model) - 1) / (nobs(model) - degrees_freedom(model, "k"))
  correction * t(influence(model)) %*% kernel %*% influence(model)
}

dummy_terms <- function(case) {
  dummies <- gsub("(\\w+)\\[(\\w+)\\]", "\\1 + \\1:\\2", gsub("(\\w+)\\[\\[(\\w+)\\]\\]", "\\1:\\2", case$effects))
  dummies <- gsub("(firm|year|industry|region|bloc)", "factor(\\1)", chartr("^", ":", dummies))
  dummies[nzchar(dummies)]
}

# The coefficients that the model, written out in dummies, cannot estimate without some one cluster, period or row.
rests_on_one_cluster <- function(case, model, used) {
  regressors <- model.matrix(model, type = c(if (case$estimator == "iv") c("iv.endo", "iv.exo") else "rhs"))
  regressors <- as.matrix(regressors)[, sub("^fit_", "", names(coef(model))), drop = FALSE]
  ways <- switch(case$errors,
    cluster = lapply(strsplit(unlist(case$arguments), "^", fixed = TRUE), \(keys) interaction(used[keys], drop = TRUE)),
    dk = list(used$year),
    list(seq_len(nrow(used)))
  )
  lost_without_one(regressors, if (nzchar(case$effects)) model.matrix(reformulate(dummy_terms(case)), used), ways)
}

lost_without_one <- function(regressors, dummies, ways) {
  design <- cbind(regressors, dummies)
  lost <- logical(ncol(regressors))
  for (way in ways) for (rows in split(seq_len(nrow(design)), way)) {
    units <- diag(ncol(design))[, seq_along(lost), drop = FALSE]
    lost <- lost | colSums(qr.resid(qr(t(design[-rows, , drop = FALSE])), units)^2) > 1e-12
  }
  lost
}

# fixest's scores, with the leverage of the model written out in dummies.
leverage_vcov <- function(case, model, used) {
  design <- model.matrix(reformulate(c(lags_as_columns(case$terms), dummy_terms(case))), used)
  weights <- if (is_linear(model)) row_weights(model) else model$irls_weights
  free <- 1 - hat(design * sqrt(weights), intercept = FALSE)
  free[free < 1e-9] <- Inf  # such a row has no residual
  crossprod(influence(model) / free^if (case$arguments == "hc2") 0.5 else 1)
}
