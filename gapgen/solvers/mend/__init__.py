"""The mend solver for free poses: it proposes joins, scores them, and searches for an assembly.

A join is a relative pose at which two pieces touch. Points are complex numbers x + iy, with y
pointing down. A pose is a unit complex `rotation` and a complex `translation`, and maps a point z
to `rotation * z + translation`. Lengths are in pixels at the piece size `contours.PIECE_SIZE`.
"""
