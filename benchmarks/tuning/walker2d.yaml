format: 1
note: Candidates for each baseline on Walker2d, on a development seed.
tasks: [walker2d]
methods:
  bc: {}
  bc decay: {algo: bc, offline.cosine_decay: true}
  td3bc: {}
  td3bc decay: {algo: td3bc, offline.cosine_decay: true, offline.steps: 15000}
  td3bc 10: {algo: td3bc, offline.cosine_decay: true, offline.steps: 15000, algo.td3.alpha: 10}
  iql: {}
  iql 10: {algo: iql, algo.iql.sharpness: 10}
  iql 10 long: {algo: iql, algo.iql.sharpness: 10, offline.steps: 25000}
  iql 10 longer: {algo: iql, algo.iql.sharpness: 10, offline.steps: 40000, offline.cosine_decay: true, online.lr_share: 0.1}
  iql far: {algo: iql, algo.iql.sharpness: 1, algo.expectile: 0.8, algo.gamma: 0.995, algo.tau: 0.05}
  cql 1: {algo: cql, offline.batch_size: 128, algo.cql.samples: 4, algo.cql.weight: 1}
  cql 5: {algo: cql, offline.batch_size: 128, algo.cql.samples: 4, offline.cosine_decay: true}
  cql 20 long: &cql {algo: cql, offline.batch_size: 128, algo.cql.samples: 4, algo.cql.weight: 20, algo.reward_scale: 1, offline.cosine_decay: true, offline.steps: 20000}
  cql 20 gentle: {<<: *cql, online.lr_share: 0.1}
  cql 20 gentler: {<<: *cql, online.lr_share: 0.02}
  bear: {}
  bear long: {algo: bear, offline.steps: 30000, offline.cosine_decay: true, online.lr_share: 0.02}
  ploff: {}
  ploff 5: {algo: ploff, algo.ploff.beta: 5, algo.ploff.critic_weight: 0.1, offline.cosine_decay: true}
  ploff 20 long: {algo: ploff, algo.ploff.beta: 20, algo.ploff.critic_weight: 0.1, offline.cosine_decay: true, offline.steps: 20000}
budgets: 100
seeds: 200
control: false
settings:
  offline.steps: 10000
  offline.lr: 1e-3
  algo.actor_lr: 1e-3
  algo.tau: 0.02
  online.replay_share: 0.02
  online.updates_per_query: 2
