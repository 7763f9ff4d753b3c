"""Probes for shortcuts: cues that reveal a label without solving the puzzle."""
