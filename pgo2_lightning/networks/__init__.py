"""Networks that are concave in the action."""
