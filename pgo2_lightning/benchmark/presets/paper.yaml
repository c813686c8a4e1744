format: 1
note: >-
  The paper's comparison, at each method's defaults. The logs are this project's own, so the
  paper's Table 1 is context for these scores, and no like-for-like result.

tasks: [gridworld, maze2d, walker2d, breakout, power]
methods: [pgo2, pgo2_paper, bear, cql, ploff, o2rl, bc, iql, td3bc]
budgets: [20, 40, 60, 80, 100]
seeds: [0, 1, 2, 3]

ablations:
  Q does not train the shared part: {algo.shared_lr_share: 0}
  no online metric update: {online.metric_updates: 0}
  no final fit: {online.final_fit: none}
  Q-greedy queries: {online.strategy: q_greedy}
  random queries: {online.strategy: random}
  Euclidean queries: {online.strategy: euclidean}
  no pull toward the log: {algo.pull: 0}
  no dueling Q: {model.dueling: false}
  edges not avoided: {algo.avoid_edges: false}
  no routes: {online.routes: false}
  no afterstates: {online.afterstates: false}
  repeats allowed: {online.avoid_repeats: false}
  Q not held: {online.hold_q: 0}
  final fit by TD: {online.final_fit: td}
  no spreading: {online.spread: false}
  no guard: {online.guard: false}
