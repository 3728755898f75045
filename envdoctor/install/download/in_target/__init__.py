"""Scripts that the examined Python runs, in Python 3.6 syntax."""
