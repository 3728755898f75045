"""From a failure that can be run again to its proven cause."""
