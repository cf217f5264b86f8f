"""The training rows of a table: the scan, row filters, splits and samples."""
