"""Models for feedback control, by the prediction-error method, with samples of what the log leaves unknown.

Under feedback the logged actions answer the disturbances, so a fit of long forecasts learns the feedback. A fit of
one-step errors does not, if its model of the noise is good enough (Forssell and Ljung 1999). Each state gets an ARIMAX
equation here, x′ = regressors·coefficients + C(q)/Δ·e, whose noise covers both a sensor's and a drifting disturbance.
"""
