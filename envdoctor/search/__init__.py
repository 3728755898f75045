"""Which orders to run, and how to shrink what fails. Nothing here starts a process."""
