"""A fit for each group of rows. `fitting.fit_table_by_group` is the place to start reading."""
