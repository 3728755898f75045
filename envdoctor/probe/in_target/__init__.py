"""Source that runs inside the examined Python."""
