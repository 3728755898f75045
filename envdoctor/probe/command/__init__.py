"""Watch the user's own command."""
