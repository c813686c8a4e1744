format: 1
note: Candidates for each baseline on the grid world, on a development seed.
tasks: [gridworld]
methods:
  bc: {}
  cql: {}
  cql 0.1: {algo: cql, algo.cql.weight: 0.1}
  cql 0.02: {algo: cql, algo.cql.weight: 0.02}
  bear: {}
  bear 0.2: {algo: bear, algo.bear.threshold: 0.2}
  bear 1: {algo: bear, algo.bear.threshold: 1}
  ploff: {}
  ploff 1: {algo: ploff, algo.ploff.actor_weight: 1}
  ploff 0.2: {algo: ploff, algo.ploff.actor_weight: 0.2, algo.ploff.critic_weight: 0.1}
  iql: {}
  iql 10: {algo: iql, algo.iql.sharpness: 10}
  iql 0.9: {algo: iql, algo.iql.sharpness: 10, algo.expectile: 0.9}
  cql eager: {algo: cql, algo.cql.weight: 0.02, online.updates_per_query: 40}
  bear eager: {algo: bear, online.updates_per_query: 40}
  ploff eager: {algo: ploff, algo.ploff.actor_weight: 0.2, algo.ploff.critic_weight: 0.1, online.updates_per_query: 40}
  iql eager: {algo: iql, online.updates_per_query: 40}
budgets: 100
seeds: 200
control: false
settings: {offline.steps: 8000, offline.lr: 1e-3, algo.actor_lr: 1e-3, algo.tau: 0.05}
