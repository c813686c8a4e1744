format: 1
note: Candidates for each baseline on the power system, on a development seed.
tasks: [power]
methods:
  bc: {}
  bc decay: {algo: bc, offline.cosine_decay: true}
  td3bc: {}
  td3bc 10: {algo: td3bc, algo.td3.alpha: 10}
  td3bc 40: {algo: td3bc, algo.td3.alpha: 40}
  iql: {}
  iql 10: {algo: iql, algo.iql.sharpness: 10}
  iql 1: {algo: iql, algo.iql.sharpness: 1}
  cql: {offline.batch_size: 128}
  cql 1: {algo: cql, offline.batch_size: 128, algo.cql.weight: 1}
  cql 0.2: {algo: cql, offline.batch_size: 128, algo.cql.weight: 0.2}
  bear: {}
  bear 0.15: {algo: bear, algo.bear.threshold: 0.15}
  bear 0.4: {algo: bear, algo.bear.threshold: 0.4}
  ploff: {}
  ploff 5: {algo: ploff, algo.ploff.beta: 5}
  ploff 0.5: {algo: ploff, algo.ploff.actor_weight: 0.5, algo.ploff.critic_weight: 0.1}
  ploff 0.1: {algo: ploff, algo.ploff.actor_weight: 0.1, algo.ploff.critic_weight: 0.1, offline.lr: 3e-4, algo.actor_lr: 3e-4}
  td3bc gentle: {algo: td3bc, online.replay_share: 0.02, online.updates_per_query: 2}
  iql gentle: {algo: iql, online.replay_share: 0.02, online.updates_per_query: 2}
  cql gentle: {algo: cql, offline.batch_size: 128, online.replay_share: 0.02, online.updates_per_query: 2}
  bear gentle: {algo: bear, online.replay_share: 0.02, online.updates_per_query: 2}
  ploff gentle: {algo: ploff, algo.ploff.actor_weight: 0.5, algo.ploff.critic_weight: 0.1, online.replay_share: 0.02, online.updates_per_query: 2}
  o2rl: {offline.batch_size: 128}
  o2rl gentle: {algo: o2rl, offline.batch_size: 128, algo.o2rl.online_share: 0.05, online.updates_per_query: 2}
  o2rl gentler: {algo: o2rl, offline.batch_size: 128, algo.o2rl.online_share: 0.05, online.updates_per_query: 1}
budgets: 100
seeds: 200
control: false
settings: {offline.steps: 4000, offline.lr: 1e-3, algo.actor_lr: 1e-3, algo.tau: 0.02, algo.gamma: 0.9}
