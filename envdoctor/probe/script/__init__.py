"""Run some lines of Python under the driver, and see how they end."""
