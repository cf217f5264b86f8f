"""Absorbed fixed effects: level sums, projection, connectivity and nesting."""
