"""One module for each way in which native code fails. Nothing here starts a process.

A module has a `MECHANISM`, and a `detect` function from evidence to hypotheses. The facts in each
hypothesis know how to put it into words, once experiments have tested it. `ranking` lists them all.
"""
