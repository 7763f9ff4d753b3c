"""Cuts, which compute the layout of a puzzle: each piece's mask and position on the canvas."""
