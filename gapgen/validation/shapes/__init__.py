"""Statistical comparison of piece shapes with real fragments."""
