"""Pushing datasets and models to the Hugging Face Hub, and exporting datasets to other formats."""
