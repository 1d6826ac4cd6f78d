"""The evidence of a model whose `log_likelihood` calls a user's function, in as few calls as can be trusted."""
