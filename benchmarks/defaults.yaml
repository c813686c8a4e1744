# pgo2 benchmark benchmarks/defaults.yaml --out benchmarks/results/defaults --runs runs/defaults --any-code
# The rule, set before these ran: an addition pays if, on some domain, the 95% interval of its lead
# at M = 100 lies above 0, or only without it does a seed lose over 5 points to its queries.
format: 1
note: Whether centring Q, and slowing its updates of the shared part, pay on development seeds.
tasks: [maze2d, walker2d, power]
methods:
  pgo2: {}
  Q not centred: {algo: pgo2, model.centred: false}
  Q trains the shared part at the full rate: {algo: pgo2, algo.shared_lr_share: 1}
budgets: 100
seeds: [210, 211, 212, 213, 214, 215]
control: false
settings:
  evaluation.every: 0
