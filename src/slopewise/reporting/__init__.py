"""Presentation of results: the text summary, JSON, CSV and the HTML report."""
