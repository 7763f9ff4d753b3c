"""The dataset format: its schema, manifest and card, and their readers and writers."""
