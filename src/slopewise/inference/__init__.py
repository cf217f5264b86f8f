"""Covariance estimators, hypothesis tests and influence measures."""
