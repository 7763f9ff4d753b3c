"""Integrity checks of files, labels, piece images and split separation."""
