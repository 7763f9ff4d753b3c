"""Render a puzzle from a canvas, a recipe and random streams, without any file or network I/O."""
