"""One file for each command. It parses, calls and prints."""
