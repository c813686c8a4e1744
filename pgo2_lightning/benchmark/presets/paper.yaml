format: 1
note: >-
  The paper's comparison. The logs are this project's own, so the paper's Table 1 is context for
  these scores, and no like-for-like result.

# A baseline's settings on a task were picked by score from up to five candidates, on seed 200 alone.
# The grid's candidates had 8,000 updates. On the power system CQL and PLOFF train for longer than
# theirs did, and elsewhere O²RL takes CQL's settings. pgo2_paper is not tuned: it gets PGO²'s updates.
# At its default β PLOFF learns nothing on Breakout, whose distances leave its bonus almost flat.
tasks: [gridworld, maze2d, walker2d, breakout, power]
methods:
  pgo2: {}
  pgo2_paper:
    tasks:
      maze2d: {offline.steps: 10000}
      walker2d: {offline.steps: 15000}
      breakout: {offline.steps: 18000}
      power: {offline.steps: 5000}
  bear:
    tasks:
      gridworld: &grid {offline.steps: 6000, offline.lr: 1e-3, algo.actor_lr: 1e-3, algo.tau: 0.05}
      maze2d: {<<: *grid, offline.steps: 8000, algo.bear.threshold: 0.15}
      walker2d: &walker
        offline.lr: 1e-3
        algo.actor_lr: 1e-3
        algo.tau: 0.02
        online.replay_share: 0.02
        online.updates_per_query: 2
      breakout: &breakout
        offline.steps: 20000
        offline.lr: 5e-4
        offline.cosine_decay: true
        algo.tau: 0.02
        online.replay_share: 0.04
        online.updates_per_query: 2
        online.lr_share: 0.02
      power: &power
        offline.steps: 4000
        offline.lr: 1e-3
        algo.actor_lr: 1e-3
        algo.tau: 0.02
        algo.gamma: 0.9
        online.replay_share: 0.02
        online.updates_per_query: 2
  cql:
    tasks:
      gridworld: {<<: *grid, algo.cql.weight: 0.02}
      maze2d: &maze_cql
        <<: *grid
        offline.steps: 8000
        offline.batch_size: 128
        algo.cql.samples: 4
        algo.cql.weight: 1
      walker2d: &walker_cql
        <<: *walker
        offline.steps: 20000
        offline.batch_size: 128
        offline.cosine_decay: true
        algo.cql.samples: 4
        algo.cql.weight: 20
        algo.reward_scale: 1
        online.lr_share: 0.02
      breakout: *breakout
      power: {<<: *power, offline.steps: 6000, offline.batch_size: 128}
  ploff:
    tasks:
      gridworld: {<<: *grid, algo.ploff.actor_weight: 0.2, algo.ploff.critic_weight: 0.1}
      maze2d:
        <<: *grid
        offline.steps: 8000
        algo.ploff.actor_weight: 1
        algo.ploff.critic_weight: 0.01
      walker2d:
        <<: *walker
        offline.steps: 20000
        offline.cosine_decay: true
        algo.ploff.beta: 20
        algo.ploff.critic_weight: 0.1
      breakout:
        <<: *breakout
        algo.ploff.metric_share: 0.1
        algo.ploff.beta: 5
        algo.ploff.critic_weight: 0.1
      power:
        <<: *power
        offline.steps: 10000
        offline.lr: 3e-4
        algo.actor_lr: 3e-4
        algo.ploff.actor_weight: 0.1
        algo.ploff.critic_weight: 0.1
  o2rl:
    tasks:
      gridworld: {<<: *grid, algo.cql.weight: 0.02}
      maze2d: *maze_cql
      walker2d: *walker_cql
      breakout: *breakout
      power: {<<: *power, offline.batch_size: 128, online.updates_per_query: 10}
  bc:
    tasks:
      gridworld: *grid
      maze2d: {<<: *grid, offline.steps: 8000}
      walker2d: *walker
      breakout: *breakout
      power: *power
  iql:
    tasks:
      gridworld: *grid
      maze2d: {<<: *grid, offline.steps: 8000, online.replay_share: 0.02, online.updates_per_query: 2}
      walker2d: {<<: *walker, algo.iql.sharpness: 10}
      breakout: {<<: *breakout, algo.iql.sharpness: 1}
      power: *power
  td3bc:
    tasks:
      maze2d: {<<: *grid, offline.steps: 8000, algo.td3.alpha: 10}
      walker2d: {<<: *walker, offline.steps: 15000, offline.cosine_decay: true}
      power: *power
budgets: [20, 40, 60, 80, 100]
seeds: [0, 1, 2, 3]

ablations:
  no shared parameters: {model.shared: false}
  no training in the model: {dynamics.policy_steps: 0}
  no final fit: {online.final_fit: none}
  pseudometric queries: {online.strategy: pseudometric}
  random queries: {online.strategy: random}
  Euclidean queries: {online.strategy: euclidean}
  Q does not train the shared part: {algo.shared_lr_share: 0}
  Q trains it at the full rate: {algo.shared_lr_share: 1}
  the metric at Q's discount: {metric.gamma: null}
  no Fourier features: {model.fourier_features: 0, only: [gridworld]}
  no tabular backup: {algo.backup: max, only: [gridworld]}
  no in-sample backup: {algo.backup: max, only: [maze2d, walker2d, breakout, power]}
  the prior only clones: {algo.prior_sharpness: 0, only: [maze2d, walker2d, power]}
  Q not centred: {model.centred: false, only: [maze2d, walker2d, power]}
  no pull toward the log: {algo.pull: 0, only: [maze2d, walker2d, breakout, power]}
  no dueling Q: {model.dueling: false, only: [maze2d, walker2d, breakout, power]}
  one-step returns: {algo.return_steps: 1, only: [maze2d, walker2d, breakout]}
  V not first: {algo.value_steps: 0, only: [breakout]}
  no weight decay: {algo.weight_decay: 0, only: [breakout]}
  edges not avoided: {algo.avoid_edges: false, only: [maze2d, walker2d]}
  no routes: {online.routes: false, only: [gridworld, maze2d]}
  no afterstates: {online.afterstates: false, only: [power]}
  repeats allowed: {online.avoid_repeats: false}
  final fit by TD: {online.final_fit: td}
  no spreading: {online.spread: false}
  no guard: {online.guard: false}
