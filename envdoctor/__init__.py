"""Find native library conflicts between Python packages. The command line is the interface."""

__version__ = "0.1.0"
