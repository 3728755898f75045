"""A change as lines, variables, files, shell and words. Nothing here decides what is tried."""
