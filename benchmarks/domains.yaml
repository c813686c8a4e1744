# pgo2 benchmark benchmarks/domains.yaml --out benchmarks/results/domains --runs runs/domains --any-code
format: 1
note: Each domain's own controllers, and cloning, with no queries.
tasks: [gridworld, maze2d, walker2d, power, breakout]
methods: [bc]
budgets: [0]
seeds: [100, 101, 102]
settings:
  evaluation.every: 0
