# pgo2 benchmark benchmarks/walker.yaml --out benchmarks/results/walker --runs runs/walker --any-code
# The stored results are part of this grid: an attempt that showed no promise ran on no more seeds.
format: 1
note: Attempts to raise PGO²'s score on Walker2d, on development seeds.
tasks: [walker2d]
methods:
  pgo2: {}
  a higher expectile: {algo: pgo2, algo.dueling_expectile: 0.9}
  longer returns: {algo: pgo2, algo.return_steps: 20}
  returns of 50: {algo: pgo2, algo.return_steps: 50}
  V first with weight decay: {algo: pgo2, algo.value_steps: 4000, algo.weight_decay: 1}
  longer training: {algo: pgo2, offline.steps: 25000}
  three times as long: {algo: pgo2, offline.steps: 45000}
budgets: 100
seeds: [100, 101, 102, 103, 200]
control: false
settings:
  evaluation.every: 0
