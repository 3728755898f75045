"""Find the other releases with which a failure is gone."""
