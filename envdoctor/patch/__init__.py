"""Put a guard into the source of the user's project."""
