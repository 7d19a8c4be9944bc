# Time R's peers on one workload: peers.R WORKLOAD FILE REPEATS. Prints "R:name seconds coefficient".
args <- commandArgs(TRUE)
suppressMessages({ library(fixest); library(data.table) })
cores <- parallel::detectCores()
setFixest_nthreads(cores); setDTthreads(cores); setFixest_notes(FALSE)
setFixest_fml(..x = ~ x1 + x2 + x3 + x4 + x5)

df <- as.data.frame(nanoparquet::read_parquet(args[2]))
# Parquet's 64-bit ids arrive as doubles; an R user would have them as integers, which are faster.
df[] <- lapply(df, \(v) if (is.double(v) && !is.object(v) && all(v == round(v))) as.integer(v) else v)

x1 <- function(fit) { se(fit); coef(fit)[["x1"]] }

airline <- function(period) arima(df$y, c(0, 1, 1), list(order = c(0, 1, 1), period = period))

peers <- switch(args[1],
  twoway = list(fixest = \() x1(feols(y ~ ..x | firm + year, df, cluster = ~ firm + year))),
  text_ids = list(fixest = \() x1(feols(y ~ ..x | ticker + month, df, cluster = ~ ticker + month))),
  interacted = list(fixest = \() x1(feols(y ~ ..x | firm + industry^year, df, cluster = ~firm))),
  movers = ,
  random_matches = list(fixest = \() x1(feols(y ~ ..x | worker + firm + year, df, cluster = ~firm))),
  daily = list(fixest = \() x1(feols(y ~ x1 + x2 + x3 | stock + day, df, cluster = ~ stock + day))),
  plain = list(fixest = \() x1(feols(y ~ ..x, df, vcov = "hetero"))),
  small = list(fixest = \() x1(feols(y ~ ..x | firm + year, df, cluster = ~firm))),
  sweep = list(fixest = \() x1(feols(c(y, y2) ~ csw(x1, x2, x3, x4, x5) | firm + year, df, cluster = ~firm)[[1]])),
  untidy = list(fixest = \() x1(feols(y ~ ..x | firm + year, df, weights = ~w, cluster = ~firm))),
  wide = list(fixest = \() x1(feols(y ~ x.[1:200] | firm + year, df, cluster = ~firm))),
  dummies = list(fixest = \() x1(feols(y ~ ..x + i(group), df, vcov = "hetero"))),
  by = list(fixest = \() x1(feols(y ~ ..x, df, split = ~group)[[1]])),
  iv = list(fixest = \() x1(feols(y ~ x1 + x2 | firm + year | d ~ z1 + z2, df, cluster = ~firm))),
  poisson = list(fixest = \() x1(fepois(count ~ ..x | firm + year, df, cluster = ~firm))),
  logit = list(fixest = \() x1(feglm(event ~ ..x, df, binomial, vcov = "hetero"))),
  fm = list(data.table = \() {
    slopes <- as.data.table(df)[
      , if (.N > 6) as.list(.lm.fit(cbind(1, x1, x2, x3, x4, x5), y)$coefficients), keyby = month]
    mean(slopes$V2)
  }),
  re = list(plm = \() x1(plm::plm(xpd(y ~ ..x), df, index = c("firm", "year"), model = "random"))),
  arima = list(arima = \() coef(arima(df$y, c(2, 1, 1)))[["ar1"]]),
  arima_monthly = list(arima = \() coef(airline(12))[["ma1"]]),
  arima_weekly = list(arima = \() coef(airline(52))[["ma1"]]),
  arima_auto = { loadNamespace("forecast"); list(forecast = \() coef(forecast::auto.arima(df$y))[["ar1"]]) },
  did = list(did = \() {
    df$first <- as.double(df$first)
    cells <- did::att_gt("y", "year", "firm", "first", ~x1, df, bstrap = FALSE, cband = FALSE)
    did::aggte(cells, "group", bstrap = FALSE, cband = FALSE)$overall.att
  }),
  abond = {
    suppressMessages(library(plm))
    list(plm = \() coef(summary(pgmm(y ~ lag(y) + x1 | lag(y, 2:99), df, index = c("firm", "year"), model = "twosteps")))["x1", 1])
  },
  qreg = list(quantreg = \() coef(summary(quantreg::rq(xpd(y ~ ..x), data = df, method = "pfnb"), se = "nid"))["x1", 1]),
  tobit = list(survival = \() coef(survival::survreg(xpd(survival::Surv(spent, spent > 0, type = "left") ~ ..x), df, dist = "gaussian"))[["x1"]]),
  ologit = list(rms = \() coef(rms::orm(xpd(grade ~ ..x), df))[["x1"]]),
  negbin = list(fixest = \() x1(fenegbin(count ~ ..x | firm + year, df, cluster = ~firm))),
  garch = list(tseries = \() coef(suppressMessages(tseries::garch(df$y, trace = FALSE)))[["b1"]]),
  list()  # a workload with no peer in R
)

# The same rule as timing.py's.
for (name in names(peers)) {
  seconds <- c()
  while (length(seconds) < as.integer(args[3]) && sum(seconds) < 8) {
    start <- Sys.time()
    coefficient <- suppressWarnings(peers[[name]]())
    seconds <- c(seconds, as.double(Sys.time() - start, units = "secs"))
  }
  cat(sprintf("R:%s %.6f %.12g\n", name, min(seconds), coefficient))
}
