# Reference values for differences in differences, and the table that they are for. helpers.R says how to run this.

source("tests/reference/helpers.R")
suppressMessages(library(did))

# 150 firms in 25 states over seven years. `size`, `sector` and `w` are fixed; `sales` and `assets` change.
set.seed(7)
firms <- data.frame(firm = 1:150, state = sample(25, 150, TRUE), size = rnorm(150), sector = sample(letters[1:3], 150, TRUE))
firms$first <- ifelse(firms$size / 2 + rlogis(150) > -0.6, sample(c(2003, 2004, 2006), 150, TRUE), 0)
firms$w <- exp(rnorm(150, sd = 0.5))
d <- merge(firms, data.frame(year = 2001:2007))
d <- transform(d, on = 1 * (first > 0 & year >= first), sales = size + rnorm(nrow(d)), assets = w * runif(nrow(d), 1, 2))
d$y <- with(d, rnorm(150)[firm] + size * (year - 2000) / 5 + sales / 3 + on * (year - first + 1) / 2 + rnorm(nrow(d)))
d$kept <- 1 * (runif(nrow(d)) > 0.2)
d[] <- lapply(d, \(v) if (is.double(v)) round(v, 3) else v)
write.csv(d[sample(nrow(d)), ], "tests/reference/did/adoption.csv", row.names = FALSE, quote = FALSE)
adoption <- read_table("did/adoption.csv")
adoption$first <- as.double(adoption$first)

add <- function(id, spec, values, then = NULL, rtol = 1e-7) {
  if (!is.null(then)) values$then <- paste("aggregate", then)
  case(paste(c(id, then), collapse = "-"), adoption, paste0(spec, ", panel(firm, year)"), values, rtol = rtol)
}

PARTS <- list(event = c("dynamic", "e"), group = c("group", "g"), calendar = c("calendar", "t"), simple = "simple")

# Each aggregation in `kinds`. The other arguments are att_gt's.
cs <- function(id, spec, ..., kinds = c("event", "group"), data = adoption, rows = nrow(data), window = c(-Inf, Inf)) {
  fit <- suppressWarnings(att_gt("y", "year", "firm", "first", data = data, bstrap = FALSE, cband = FALSE, ...))
  averaged <- \(type) aggte(fit, type, bstrap = FALSE, cband = FALSE, min_e = window[1], max_e = window[2])
  for (kind in kinds) {
    found <- averaged(if (kind == "cells") "group" else PARTS[[kind]][1])
    names <- if (kind == "cells") sprintf("ATT(%d, %d)", fit$group, fit$t) else sprintf("%s[%d]", PARTS[[kind]][2], found$egt)
    coef <- setNames(c(found$overall.att, if (kind == "cells") fit$att else found$att.egt), c("ATT", names))
    se <- c(found$overall.se, if (kind == "cells") fit$se else found$se.egt)
    glance <- if (kind == "cells" && length(fit$W)) list(pretrend = c(fit$W)) else list()
    add(id, spec, expected(coef[!is.na(se)], se[!is.na(se)], Inf, rows, glance), kind, rtol = 1e-5)
  }
}

cs("plain", "did(y ~ on)", kinds = c(names(PARTS), "cells"))
cs("notyet", "did(y ~ cohort(first), control=notyet)", control_group = "notyettreated", kinds = c("event", "cells"))
cs("dr", "did(y ~ on + size + sector)", xformla = ~ size + sector, kinds = c("event", "calendar", "cells"))
cs("reg", "did(y ~ on + size, adjust=reg)", xformla = ~size, est_method = "reg")
cs("ipw", "did(y ~ on + size, adjust=ipw)", xformla = ~size, est_method = "ipw")
cs("changing-covariate", "did(y ~ on + sales, control=notyet)", xformla = ~sales, control_group = "notyettreated")
cs("weights", "did(y ~ on + size), weights(w)", xformla = ~size, weightsname = "w")
cs("changing-weights", "did(y ~ on + size), weights(assets)", xformla = ~size, weightsname = "assets")
cs("anticipation", "did(y ~ on, anticipation=1, control=notyet)", anticipation = 1, control_group = "notyettreated")
cs("universal", "did(y ~ on + sales, base=universal, control=notyet)",
   xformla = ~sales, base_period = "universal", control_group = "notyettreated")
cs("window", "did(y ~ on, window=[-2, 1])", window = c(-2, 1), kinds = "event")
cs("states", "did(y ~ on + size), cluster(state)", xformla = ~size, clustervars = "state")
cs("odd-years", "did(y ~ cohort(first)), where(year in [2001, 2003, 2005, 2007])", data = subset(adoption, year %% 2 == 1),
   kinds = c("event", "simple"))
cs("treated-later", "did(y ~ cohort(first)), where(year <= 2005)", data = subset(adoption, year <= 2005))
cs("all-treated", "did(y ~ on, control=notyet), where(first > 0)", control_group = "notyettreated",
   data = subset(adoption, first > 0), rows = sum(adoption$first > 0 & adoption$year < 2006))

# The regressions are on an unbalanced panel.
holed <- transform(subset(adoption, kept == 1), cohort = ifelse(first > 0, first, 10000))
holed$event <- ifelse(holed$first > 0, holed$year - holed$first, -1)
from_table <- function(fit, table, names = emfdsl_names(rownames(table))) {
  expected(setNames(table[, 1], names), table[, 2], degrees_freedom(fit, "t"), nobs(fit))
}

fit <- feols(y ~ on + sales | firm + year + sector^year, holed, cluster = ~ firm + year)
add("twfe", "did(y ~ on + sales | sector^year, method=twfe), where(kept), cluster(firm, year)",
    from_table(fit, coeftable(fit), c("ATT", "sales")))

# ATT is the mean of the treated rows' coefficients.
event_study <- function(id, spec, data) {
  fit <- feols(y ~ i(event, ref = -1) + sales | firm + year, data, cluster = ~firm)
  rows <- table(data$event[obs(fit)])
  rows <- rows[names(rows) != "-1"]
  shares <- rows * (as.integer(names(rows)) >= 0)
  loadings <- cbind(rbind(shares / sum(shares), diag(length(rows))), 0)
  table <- cbind(loadings %*% coef(fit), sqrt(diag(loadings %*% vcov(fit) %*% t(loadings))))
  add(id, spec, from_table(fit, table, c("ATT", sprintf("e[%s]", names(rows)))), "event")
}
event_study("twfe", "did(y ~ cohort(first) + sales, method=twfe), where(kept)", holed)
event_study("twfe-window", "did(y ~ on + sales, method=twfe, window=[-3, 2]), where(kept)",
            transform(holed, event = pmin(pmax(event, -3), 2)))

sun_abraham <- function(id, spec, fit) {
  overall <- summary(fit, agg = "att")$coeftable
  add(id, spec, from_table(fit, overall[order(rownames(overall) != "ATT"), , drop = FALSE]))
  parts <- list(event = coeftable(fit), group = summary(fit, agg = "cohort")$coeftable)
  for (kind in names(parts)) {
    table <- parts[[kind]][grepl("::", rownames(parts[[kind]])), ]
    names <- c("ATT", sub(".*::(.*)", paste0(PARTS[[kind]][2], "[\\1]"), rownames(table)))
    add(id, spec, from_table(fit, rbind(overall["ATT", ], table), names), kind)
  }
}
sun_abraham("sunab", "did(y ~ cohort(first) + sales, method=sunab), where(kept)",
            feols(y ~ sales + sunab(cohort, year) | firm + year, holed, cluster = ~firm))
sun_abraham("sunab-weights", "did(y ~ on, method=sunab, anticipation=1), where(kept), weights(assets), cluster(state)",
            feols(y ~ sunab(cohort, year, ref.p = -2) | firm + year, holed, weights = ~assets, cluster = ~state))

write_cases("did", c("did", "DRDID", "fixest"))
