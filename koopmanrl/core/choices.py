"""Names that flags offer, kept apart from the numerical code so that `--help` starts quickly."""

DRIVERS = ("gelsd", "gelss", "gelsy", "gels")
REGRESSORS = ("ols", "ridge", "sindy", "rrr", "tsvd", "lasso", "tls", "huber")
