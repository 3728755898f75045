"""Whether a package's files can harm its neighbours. Nothing here runs a package's code."""
