"""A run: its config, its folder and its phases."""
