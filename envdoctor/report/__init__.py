"""The report record, and one renderer a format. Renderers decide nothing."""
