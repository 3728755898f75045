"""Files that list packages: requirements, lock files and what conda exports."""
