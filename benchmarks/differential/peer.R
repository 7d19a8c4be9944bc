# R's side of the differential test. Reads a case from each line of JSON, and prints a line of JSON for it.
# A case's `amend` names the conventions that R is to give up for ours; differences.py says when.
here <- dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE)))
suppressMessages({ library(fixest); library(plm) })
setFixest_nthreads(1); setFixest_notes(FALSE); data.table::setDTthreads(1)
for (file in c("fixest.R", "statistics.R", "plm.R")) source(file.path(here, file))

amends <- function(case, name) name %in% case$amend
lags_as_columns <- function(formula) gsub("\\b([lf])\\((x.), 1\\)", "\\1\\2_1", formula)

with_errors <- function(table, covariance, df) {
  table[, 2] <- sqrt(diag(covariance))
  table[, 4] <- 2 * pt(-abs(table[, 1] / table[, 2]), df)
  table
}

reply <- function(table, statistics) {
  column <- function(j) as.list(setNames(table[, j], sub("(x.)_1", "\\1,1", rownames(table))))
  list(coef = column(1), se = column(2), p = column(4), statistics = lapply(statistics, unname))
}

# Lags are made columns before any row goes.
read_rows <- function(case) {
  df <- data.table::fread(text = case$table, na.strings = "", data.table = FALSE)
  at <- function(step) match(paste(df$firm, df$year + step), paste(df$firm, df$year))
  df$lx1_1 <- df$x1[at(-1)]
  df$fx2_1 <- df$x2[at(1)]
  if (amends(case, "rows")) return(df[case$rows + 1, ])
  if (is.null(case$where)) df else df[which(eval(str2lang(case$where), df)), ]
}

answer <- function(case) {
  if (amends(case, "columns")) for (name in case$dropped) case$formula <- sub(paste(" \\+", name), "", case$formula)
  (if (case$peer == "fixest") ask_fixest else ask_plm)(case, read_rows(case))
}

input <- file("stdin", "r")
while (length(line <- readLines(input, 1))) {
  capture.output(found <- tryCatch(
    suppressMessages(suppressWarnings(answer(jsonlite::fromJSON(line)))),
    error = \(error) list(refusal = conditionMessage(error))
  ))
  cat(jsonlite::toJSON(found, auto_unbox = TRUE, digits = NA, na = "string"), "\n")
  flush(stdout())
}
