"""Formula parsing, and the conversion of table columns to a design matrix."""
