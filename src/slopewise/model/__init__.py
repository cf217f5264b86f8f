"""What is saved and predicts. Holds no rows."""
