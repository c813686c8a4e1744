format: 1
note: Candidates for each baseline on Breakout, on a development seed.
tasks: [breakout]
methods:
  bc: {}
  cql: {}
  cql 0.3: {algo: cql, algo.cql.weight: 0.3}
  bear: {}
  bear 0.1: {algo: bear, algo.bear.threshold: 0.1}
  iql: {}
  iql 1: {algo: iql, algo.iql.sharpness: 1}
  ploff: {algo.ploff.metric_share: 0.1}
  ploff 5: {algo: ploff, algo.ploff.metric_share: 0.1, algo.ploff.beta: 5, algo.ploff.critic_weight: 0.1}
budgets: 100
seeds: 200
control: false
settings:
  offline.steps: 20000
  offline.lr: 5e-4
  offline.cosine_decay: true
  algo.tau: 0.02
  online.replay_share: 0.04
  online.updates_per_query: 2
  online.lr_share: 0.02
