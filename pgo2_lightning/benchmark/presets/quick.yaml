format: 1
note: >-
  A quick look, which shows that every instrument works. Its logs are small and its runs short,
  so its scores rank nothing.

tasks:
  gridworld: {}
  maze2d: {task.maze: umaze, task.log_rows: 20000, evaluation.max_starts: 3, solver.iterations: 4}
methods: [pgo2, bear, cql, ploff, o2rl, bc]
budgets: [20, 60]
seeds: [100, 101, 102]

settings:
  offline.steps: 600
  offline.batch_size: 64
  offline.lr: 2e-3
  algo.actor_lr: 1e-3
  algo.tau: 0.05
  model.width: 64
  online.updates_per_query: 2
  online.fit_steps: 300
  evaluation.every: 150

ablations:
  random queries: {online.strategy: random}
