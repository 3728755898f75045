"""One module for each command, which composes the stages. None imports another."""
