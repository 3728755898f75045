"""A pasted log in, the same evidence out. Nothing in the text is opened or run."""
