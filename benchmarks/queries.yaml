# pgo2 benchmark benchmarks/queries.yaml --out benchmarks/results/queries --runs runs/queries --any-code
format: 1
note: PGO² at its defaults, before and after 100 queries.
tasks: [walker2d]
methods: [pgo2]
budgets: [100]
seeds: [100, 101, 102]
control: false
settings:
  evaluation.every: 0
