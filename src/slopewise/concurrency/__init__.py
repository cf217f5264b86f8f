"""Thread pools, BLAS thread limits, and the context that workers inherit."""
