format: 1
note: Candidates for each baseline on Maze2D, on a development seed.
tasks: [maze2d]
methods:
  bc: {}
  iql: {}
  iql 0.9: {algo: iql, algo.iql.sharpness: 10, algo.expectile: 0.9}
  iql 30: {algo: iql, algo.iql.sharpness: 30, algo.expectile: 0.8, algo.gamma: 0.995, offline.steps: 16000, online.replay_share: 0.02, online.updates_per_query: 2}
  iql gentle: {algo: iql, online.replay_share: 0.02, online.updates_per_query: 2}
  td3bc: {}
  td3bc 10: {algo: td3bc, algo.td3.alpha: 10}
  td3bc 100: {algo: td3bc, algo.td3.alpha: 100}
  td3bc 25 long: {algo: td3bc, algo.td3.alpha: 25, offline.steps: 20000, offline.cosine_decay: true, online.replay_share: 0.02, online.updates_per_query: 2}
  cql 0.1: {algo: cql, offline.batch_size: 128, algo.cql.samples: 4, algo.cql.weight: 0.1}
  cql 1: {algo: cql, offline.batch_size: 128, algo.cql.samples: 4, algo.cql.weight: 1}
  bear: {}
  bear 0.15: {algo: bear, algo.bear.threshold: 0.15}
  ploff 0.1: {algo: ploff, algo.ploff.actor_weight: 0.1, algo.ploff.critic_weight: 0.01}
  ploff 1: {algo: ploff, algo.ploff.actor_weight: 1, algo.ploff.critic_weight: 0.01}
budgets: 100
seeds: 200
control: false
settings: {offline.steps: 8000, offline.lr: 1e-3, algo.actor_lr: 1e-3, algo.tau: 0.05}
