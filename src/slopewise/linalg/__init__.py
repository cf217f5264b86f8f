"""Design matrices, mergeable Gram statistics, and the least squares that they determine."""
