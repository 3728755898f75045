"""Read a report back from the Markdown or text that somebody pasted. Nothing in it is run."""
