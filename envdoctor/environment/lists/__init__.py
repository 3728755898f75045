"""Files that list packages: requirements, lock files and conda's environment.yml."""
