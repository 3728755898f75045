"""Propose candidates for a diagnosis, rank them, and verify them."""
