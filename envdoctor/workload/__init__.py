"""What is run: steps, their discovery, scripts and notebooks, and the catalogue."""
