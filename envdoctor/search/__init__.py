"""Which orders to run. Nothing here starts a process: a Lab does that."""
