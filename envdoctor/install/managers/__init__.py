"""The tools that manage a user's environment. What is printed for one is what `fix` runs."""
