"""The Dask backend. No other package imports Dask."""
