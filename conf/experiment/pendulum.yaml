# Continuous actions, from a log alone. Record the log first, or give your own with data.path=FILE:
#   pgo2 collect Pendulum-v1 --steps 20000 --out pendulum.hdf5
task:
  name: custom
  env_id: Pendulum-v1
data:
  path: pendulum.hdf5
evaluation:
  episodes: 50
online:
  queries: 0
