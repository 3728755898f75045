"""A hypothesis in, changes to try out. The pipeline runs them."""
