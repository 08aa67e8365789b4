"""Errors, limits, paths and text formatting that every other package uses."""
