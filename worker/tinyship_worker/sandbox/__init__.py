"""Runs a function on untrusted data in a confined child of a warm process.

`client` starts the fork server and reads a child's answers, `server` forks, and `confinement` takes away
a child's memory, time, files and system calls. Requests go in pickled; only JSON comes out.
"""
