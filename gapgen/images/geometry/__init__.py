"""Poses, outlines and contacts of pieces. Points are complex numbers, x + iy."""
