"""Where each tool keeps a project's environment. Files are read, and no tool is run."""
