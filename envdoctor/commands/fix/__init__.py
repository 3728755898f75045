"""`envdoctor fix`."""
