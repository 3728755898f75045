"""Read what a core file shows, and run none of its program."""
