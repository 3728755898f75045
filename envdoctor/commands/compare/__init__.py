"""`envdoctor compare`."""
