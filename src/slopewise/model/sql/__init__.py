"""Export of a model as one SQL expression."""
