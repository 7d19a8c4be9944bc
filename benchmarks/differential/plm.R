# A case by plm, which is given only the finite rows.
MODELS <- c(pooled = "pooling", fe = "within", re = "random", be = "between", fd = "fd")

ask_plm <- function(case, df) {
  formula <- as.formula(paste(lags_as_columns(sub(" \\|.*", "", case$formula)), if (case$estimator == "fd") "- 1"))
  df <- plm_rows(case, df, formula)
  effect <- if (grepl("year", case$effects)) "twoways" else "individual"
  model <- plm(formula, df, model = MODELS[[case$estimator]], effect = effect, index = c("entity", "year"))
  table <- coef(summary(model))
  if (case$errors != "iid") table <- with_errors(table, plm_vcov(case, model, df), plm_df(case, model, df))
  if (amends(case, "unidentified")) {
    dummies <- if (case$estimator %in% c("fe", "fd")) model.matrix(~ factor(entity), df)
    way <- if (case$errors == "cluster") df$firm else seq_len(nrow(df))
    table[lost_without_one(model.matrix(formula, df)[, rownames(table)], dummies, list(way)), c(2, 4)] <- NA
  }
  reply(table, plm_statistics(case, model))
}

plm_rows <- function(case, df, formula) {
  df <- df[Reduce(`&`, lapply(df[all.vars(formula)], \(x) !is.na(x) & !is.infinite(x))), ]
  df <- df[order(df$firm, df$year), ]
  df$entity <- df$firm
  if (amends(case, "runs")) df$entity <- cumsum(c(TRUE, diff(df$firm) != 0 | diff(df$year) != 1)) # unbroken years
  if (case$estimator == "fd") df <- df[duplicated(df$entity) | duplicated(df$entity, fromLast = TRUE), ]
  df
}

# As summary() has them. It is not given the covariance, as its joint test fails on few clusters.
plm_df <- function(case, model, df) {
  if (case$estimator == "re") return(Inf)
  if (amends(case, "cluster_df")) length(unique(df$firm)) - 1 else df.residual(model)
}

plm_vcov <- function(case, model, df) {
  if (case$estimator == "fd") return(difference_vcov(case, model, df))
  rows <- nobs(model)
  slopes <- length(coef(model))
  is_robust <- case$errors == "robust"
  found <- if (is_robust) vcovHC(model, method = "white1", type = "HC1") else vcovHC(model, type = "sss")
  if (!amends(case, "effects_in_k")) return(found)
  unnested <- if (grepl("year", case$effects)) length(unique(df$year)) else 1
  found * (rows - slopes) / if (is_robust) df.residual(model) else rows - slopes - unnested
}

# By sandwich, from plm's differences, since a firm may be several of plm's entities.
difference_vcov <- function(case, model, df) {
  changes <- lm(as.numeric(pmodel.response(model)) ~ 0 + model.matrix(model)[, names(coef(model))])
  clusters <- if (case$errors == "cluster") df$firm[duplicated(df$entity)]
  found <- sandwich::vcovCL(changes, cluster = clusters, type = "HC1")
  `dimnames<-`(found, dimnames(vcov(model)))
}

plm_statistics <- function(case, model) {
  found <- list(nobs = nobs(model))
  r2 <- r.squared(model)
  if (amends(case, "residual_r2")) {
    y <- as.numeric(pmodel.response(model))
    null <- if (case$estimator == "re") lm.fit(model.matrix(model)[, 1, drop = FALSE], y)$residuals else y
    r2 <- 1 - deviance(model) / sum(null^2)
  }
  found[[if (case$estimator == "fe") "within_r2" else "r2"]] <- r2
  if (case$estimator != "re") return(c(found, df_resid = df.residual(model)))
  c(found, sigma_e = sqrt(ercomp(model)$sigma2[["idios"]]), sigma_u = sqrt(ercomp(model)$sigma2[["id"]]))
}
