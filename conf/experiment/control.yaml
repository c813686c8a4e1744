# The no-new-data control: the online phase's updates, on logged rows in place of queries.
# What a default run gains beyond this one is owed to its queries.
online:
  control: true
