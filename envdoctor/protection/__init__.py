"""Keep what a trial writes away from the user's working folder and environment."""
