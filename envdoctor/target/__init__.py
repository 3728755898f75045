"""The interpreter under test, its distributions, and which steps to try."""
