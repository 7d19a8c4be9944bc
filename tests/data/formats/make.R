# Writes table.sas7bdat, with the table of test_files_typed.py: Rscript make.R
library(haven)

table <- data.frame(
  firm = c(1, 2, 3),
  day = as.Date(c("2001-01-31", "2001-02-28", NA)),
  ret = c(0, NA, -1.234),
  tic = c("NA", "", "Nestl\u00e9")
)
attr(table$ret, "label") <- "Holding period return"
write_sas(table, "table.sas7bdat")
