"""What a shared object declares."""
