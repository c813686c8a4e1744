format: 1
note: Each part of PGO², switched off in turn on development seeds, where it is in use.
tasks: [gridworld, power]
methods:
  pgo2: {}
  Q-greedy queries: {algo: pgo2, online.strategy: q_greedy}
  random queries: {algo: pgo2, online.strategy: random}
  Euclidean queries: {algo: pgo2, online.strategy: euclidean}
budgets: [20, 40, 100]
seeds: 200-203
control: false
settings: {evaluation.every: 0}
