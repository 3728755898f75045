"""Carry a change out: as code, variables, shell commands, a job or words."""
