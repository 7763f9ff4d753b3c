"""Effects, which damage the outline or the colours of a piece."""
