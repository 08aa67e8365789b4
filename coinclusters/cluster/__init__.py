"""Partitions of points: fitting them, choosing k and measuring them."""
