"""Running a network again, to see what its units do to its answers."""
