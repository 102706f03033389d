# Fits the crown width paper's equations 14 to 16, and prints results and median CPU times: TABLE REPEATS
suppressMessages({
  library(nlme)
  library(quantreg)
})
arguments <- commandArgs(trailingOnly = TRUE)
trees <- read.csv(arguments[1])
curve <- crown_width_m ~ b0 / (1 + exp((b1 + b3 * dq_cm) * dbh_cm + b2 + b4 * hdom_m))
generalized <- nls(curve, trees, start = c(b0 = max(trees$crown_width_m), b1 = -0.05, b2 = 1.5, b3 = 0, b4 = 0))
start <- coef(generalized)

measure_cpu_s <- function(fit) median(replicate(as.integer(arguments[2]), sum(system.time(fit())[1:2])))
mixed_s <- measure_cpu_s(function() {
  mixed <<- nlme(curve, trees, fixed = b0 + b1 + b2 + b3 + b4 ~ 1, random = b0 + b4 ~ 1 | plot, start = start)
})
quantiles_s <- measure_cpu_s(function() {
  losses <<- sapply(1:9 / 10, function(level) {
    errors <- residuals(nlrq(curve, trees, start = as.list(start), tau = level))
    sum(errors * (level - (errors < 0)))
  })
})

to_json <- function(values) paste0("[", paste(values, collapse = ", "), "]")
cat(sprintf(
  '{"mixed_s": %f, "quantiles_s": %f, "log_likelihood": %f, "generalized_se": %s, "mixed_se": %s, "pinball_losses": %s}\n',
  mixed_s, quantiles_s, logLik(mixed), to_json(coef(summary(generalized))[, 2]), to_json(summary(mixed)$tTable[, 2]),
  to_json(losses)
))
