"""Ask pip, uv or conda for other releases, under the user's own settings, and never in place."""
