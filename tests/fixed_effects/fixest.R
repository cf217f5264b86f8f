# Writes fixest.json. Usage: Rscript fixest.R ROWS.csv
# ROWS.csv holds the rows of support.make_worker_firm_panel().
library(fixest)
rows <- read.csv(commandArgs(TRUE)[1])
format_json_array <- function(values) paste0("[", paste(sprintf("%.13g", values), collapse = ", "), "]")
cases <- c()
for (absorb in c("person", "person,year", "person,firm", "year,firm,person", "state,person"))
  for (errors in c("classical", "hc1", "person", "state", "other", "person,year"))
    for (weighted in c(FALSE, TRUE)) {
      clustered <- !errors %in% c("classical", "hc1")
      kind <- if (clustered) as.formula(paste("~", gsub(",", "+", errors)))
        else if (errors == "hc1") "hetero" else "iid"
      fit <- feols(
        as.formula(paste("y ~ x + z |", gsub(",", "+", absorb))), rows, vcov = kind,
        weights = if (weighted) ~w, ssc = ssc(K.exact = !clustered), fixef.tol = 1e-11, notes = FALSE
      )
      cases <- c(cases, sprintf(
        '{"options": {"absorb": "%s", "%s": "%s"%s}, "slopes": %s, "errors": %s, "p": %s, "within_r2": %.13g}',
        absorb, if (clustered) "cluster" else "errors", errors, if (weighted) ', "weights": "w"' else "",
        format_json_array(coef(fit)), format_json_array(se(fit)), format_json_array(pvalue(fit)),
        r2(fit, "wr2")
      ))
    }
cat(sprintf('{"fixest": "%s", "cases": [\n%s\n]}\n', packageVersion("fixest"), paste(cases, collapse = ",\n")), file = "fixest.json")
