"""Near-duplicate detection on image fingerprints."""
