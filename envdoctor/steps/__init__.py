"""Find what to scan: the steps, and their exercises."""
