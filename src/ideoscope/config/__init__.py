"""One typed configuration a command. The command line, the Python keywords and config files derive from it."""
