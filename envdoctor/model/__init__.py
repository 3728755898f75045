"""The frozen records that the stages pass to each other. It imports nothing of ours."""
