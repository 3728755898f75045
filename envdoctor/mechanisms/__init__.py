"""One module a mechanism. Each has `suspect(case)`, and is found without being listed."""
