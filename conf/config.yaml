## Your own settings, for every run started with train.py. Remove the "# " from a line to use it.
## `python train.py --show` prints every key with its default.
## An experiment's file wins over this one, and the command line over both.

# seed: 1
# algo: pgo2

# task:
#   name: custom
#   action_low: [0]
#   action_high: [100]

# data:
#   path: plant.csv
#   columns:
#     observations: [level, inflow]
#     actions: [valve]
#     reward: profit

# offline:
#   steps: 10000

# online:
#   queries: 40
#   strategy: q_greedy

# trainer:
#   accelerator: gpu
#   devices: 2

# callbacks:
#   table: callbacks.query_table.QueryTable
#   keep:
#     _target_: callbacks.snapshots.PolicySnapshots
#     every: 500

# datamodule:
#   _target_: datamodules.weighted.RecentRows
#   half_life: 0.1
