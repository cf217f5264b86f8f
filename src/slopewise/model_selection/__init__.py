"""Prediction metrics, cross-validation and model comparison."""
