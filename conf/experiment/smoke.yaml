# Every phase in a few seconds, to check an installation or a new callback. It learns little.
offline:
  steps: 40
online:
  queries: 12
  fit_steps: 10
report:
  every: 10
