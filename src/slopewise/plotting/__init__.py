"""Chart specifications, and their matplotlib and SVG renderers."""
