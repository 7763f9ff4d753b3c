"""The seam solver: a network scores seams and cells, and a beam search finds the best layout.

A seam is the boundary between two adjacent cells. In tensor shapes, B is the batch size and P is
the number of pieces. Grid axis 0 is vertical and grid axis 1 is horizontal.

A view is a piece in one of its four orientations: view `4 * i + r` is piece `i` after `r`
counter-clockwise quarter rotations. Puzzles with rotated pieces are scored on views.
"""
