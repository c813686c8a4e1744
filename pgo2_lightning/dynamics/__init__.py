"""The model of the system: one interface, with a network ensemble and a table behind it."""
