"""The one engine that explains a fit: marginal effects, importance and predictions on a grid.

An effect is a linear combination of the coefficients, so one computation serves every formula, loss
and covariance. `FitExplainer` is the entry point.
"""
