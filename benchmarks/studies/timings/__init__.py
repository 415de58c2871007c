"""The parts of the speed study."""
