"""Models side by side: `content` decides what the table says, and the other modules write it."""
