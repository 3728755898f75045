"""The report record, the builders that fill it, and the renderers, which decide nothing."""
