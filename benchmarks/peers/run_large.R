# PROBLEM FILE. Prints a figure and CPU seconds: for "glmer", of two crossed logistic fits; for "rstanarm", of the
# evidence of one by bridge sampling, at the default settings.
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[2])

glmer <- function() {
  fit <- function(formula) lme4::glmer(formula, data, family = binomial())
  as.numeric(logLik(fit(y ~ x + (1 | person) + (1 | item))) - logLik(fit(y ~ (1 | person) + (1 | item))))
}

rstanarm <- function() {
  # For one sd, decov is a gamma prior, here exponential(1). do.call puts the file's name where bridge_sampler looks.
  settings <- list(
    y ~ x + (1 | person) + (1 | item) + (1 | marker), data = data, family = binomial(), seed = 1, refresh = 0,
    prior = rstanarm::normal(0, 1), prior_intercept = rstanarm::normal(0, 2.5), prior_covariance = rstanarm::decov(),
    diagnostic_file = tempfile(fileext = ".csv")
  )
  bridgesampling::bridge_sampler(do.call("stan_glmer", settings), silent = TRUE)$logml
}

suppressMessages(if (arguments[1] == "glmer") library(lme4) else library(rstanarm))
set.seed(1)
time <- system.time(value <- get(arguments[1])())
cat("result", format(value, digits = 12), time[["user.self"]] + time[["sys.self"]], "\n")
