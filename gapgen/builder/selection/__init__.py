"""Selection of a dataset's artworks, and their assignment to splits."""
