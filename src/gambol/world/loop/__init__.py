"""The parts of `gambol world loop`, in which a control model gathers its own data."""
