# pgo2 benchmark benchmarks/holding.yaml --out benchmarks/results/holding --runs runs/holding --any-code
format: 1
note: Whether holding Q helps PGO²'s queries on the maze's development seeds.
tasks: [maze2d]
methods:
  pgo2: {}
  Q held: {algo.name: pgo2, online.hold_q: 10}
budgets: [60, 100]
seeds: [200, 201, 202, 203, 204, 205, 206, 207]
control: false
settings:
  evaluation.every: 0
