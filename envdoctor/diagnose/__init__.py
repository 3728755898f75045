"""Evidence in, ranked hypotheses out. Nothing here starts a process."""
