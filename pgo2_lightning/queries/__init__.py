"""The online phase, with no Lightning in it."""
