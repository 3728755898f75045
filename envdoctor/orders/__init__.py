"""Decide which orders of the steps to run, and run them."""
