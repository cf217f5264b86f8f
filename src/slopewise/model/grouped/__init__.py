"""A model for each group or for each target: their keys, file and predictions."""
