"""Each module compares one part of tinyship with its peers in a single run."""
