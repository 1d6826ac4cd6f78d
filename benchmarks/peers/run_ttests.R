# Usage: Rscript run_ttests.R DATA OUTPUT. Writes the log Bayes factor of a t test between the arms, for each gene.
suppressMessages(library(BayesFactor))
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[1])
log_bf <- sapply(split(data, data$gene), function(gene) {
  treated <- gene$arm == "treated"
  ttestBF(gene$y[treated], gene$y[!treated])@bayesFactor$bf
})
write.csv(data.frame(group = names(log_bf), log_bf = log_bf), arguments[2], row.names = FALSE)
