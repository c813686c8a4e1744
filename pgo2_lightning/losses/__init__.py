"""The paper's losses and ours, as pure functions."""
