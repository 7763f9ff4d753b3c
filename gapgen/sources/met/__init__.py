"""The Metropolitan Museum of Art's Open Access collection."""
