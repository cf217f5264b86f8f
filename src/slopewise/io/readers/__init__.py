"""The readers: one module for each input format. `formats` chooses among them."""
