"""Parsing of delimited text: decoding, and detection of dialect, header, footer and totals."""
