"""A grid of tasks, methods, query budgets and seeds: running it, and reporting on it."""
