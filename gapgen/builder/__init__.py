"""Creation of datasets: artwork selection, resumable builds, rebuilds and imports."""
