"""Source that runs inside the user's own Python. It is read as text, and never imported here."""
