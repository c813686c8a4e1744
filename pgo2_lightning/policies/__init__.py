"""What acts: networks, scalers, bounds and solver settings."""
