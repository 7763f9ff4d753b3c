"""The dataset card: `README.md` and its preview image."""
