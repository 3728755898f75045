"""Find the environment to examine, and read its interpreter, distributions and variables."""
