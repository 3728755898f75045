"""From what was seen of a program that failed to a case."""
