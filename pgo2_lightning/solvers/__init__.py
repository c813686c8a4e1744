"""Batched optimisation over actions, as pure functions."""
