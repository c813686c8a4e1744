# pgo2 benchmark benchmarks/queries.yaml --out benchmarks/results/queries --runs runs/queries --any-code
format: 1
note: What PGO²'s queries do on Walker2d's development seeds, with Q held and without.
tasks: [walker2d]
methods:
  pgo2: {}
  Q held: {algo.name: pgo2, online.hold_q: 10}
budgets: [20, 40, 60, 80, 100]
seeds: [100, 101, 102, 103, 200]
control: false
settings:
  evaluation.every: 0
