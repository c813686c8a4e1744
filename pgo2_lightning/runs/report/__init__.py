"""A run on one page, for someone who does not know RL. Each section is plain data first."""
