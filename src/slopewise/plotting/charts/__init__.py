"""Chart specifications as plain data, which the static figures, the GIF and the report render."""
