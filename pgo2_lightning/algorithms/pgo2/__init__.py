"""PGO²: Algorithm 1, and what it works out from the log."""
