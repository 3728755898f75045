"""`envdoctor explain`."""
