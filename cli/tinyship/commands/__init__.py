"""One module for each `tinyship` command. Each parses, calls one function and renders."""
