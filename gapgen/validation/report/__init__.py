"""Rendering of validation results as HTML, figures and terminal text."""
