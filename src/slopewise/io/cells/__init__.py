"""Parsing of cells and columns of text into numbers, dates, levels and missing values."""
