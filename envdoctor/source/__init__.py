"""Read Python source, and never run it."""
