"""Tables and figures, from the result files alone. Nothing here imports torch."""
