"""The race of the acceptance test. It needs no Python package but torch."""
