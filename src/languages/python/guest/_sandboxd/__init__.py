"""The parts of the Python runner, under a name that no script's own module will have."""
