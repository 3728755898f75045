"""Start and watch the processes of experiments, and return what happened as trials."""
