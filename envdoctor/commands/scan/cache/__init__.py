"""`--cache`: reuse a report, or single trials, while nothing that they read has changed."""
