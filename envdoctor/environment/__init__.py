"""Where it is run: the interpreter, its distributions and variables, and overlays on them."""
