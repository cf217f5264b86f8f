"""Adapters that run a fit on another execution engine."""
