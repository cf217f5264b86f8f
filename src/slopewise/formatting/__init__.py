"""Text formatting that reports and plots share."""
