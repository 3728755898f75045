"""`envdoctor gym`."""
