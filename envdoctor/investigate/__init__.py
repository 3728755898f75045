"""Decides which experiment runs next: orders, then causes, then fixes. Start at `examine`."""
