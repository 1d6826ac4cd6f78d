# The script that a user of rstanarm would write to test whether slopes and intercepts are correlated, at its defaults.
# Prints the log Bayes factor for the correlation, and its approximate error.
suppressMessages({
  library(rstanarm)
  library(bridgesampling)
})
set.seed(1)
sleep <- read.csv("config/data/sleepstudy.csv")
sleep$Days <- sleep$Days - mean(sleep$Days) # so that the intercept is that at the mean, as in bayesflow

bridged <- function(formula) {
  # do.call puts the file's name into the fit's call, where bridge_sampler looks for it.
  settings <- list(formula, data = sleep, seed = 1, refresh = 0, diagnostic_file = tempfile(fileext = ".csv"))
  bridge_sampler(do.call("stan_lmer", settings), silent = TRUE)
}

both <- list(bridged(Reaction ~ Days + (Days | Subject)), bridged(Reaction ~ Days + (Days || Subject)))
error <- sqrt(sum(sapply(both, function(own) error_measures(own)$re2)))
cat("result", both[[1]]$logml - both[[2]]$logml, error, "\n")
