"""Gradient descent, measured against the known optimum. Start reading at `textbook.py`."""
