"""Image processing: decoding, resizing, near-duplicate detection, masks and contours."""
