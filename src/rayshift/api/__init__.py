"""One function for each thing that a user can ask for. The command line is a thin layer on top."""
