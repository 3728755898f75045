"""Run one order in one process, and return what happened as a Trial."""
