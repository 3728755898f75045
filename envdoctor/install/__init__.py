"""Fetch other packages, try them in a temporary environment, or say how to install them."""
