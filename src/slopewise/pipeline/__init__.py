"""A fit from start to finish, and its result."""
