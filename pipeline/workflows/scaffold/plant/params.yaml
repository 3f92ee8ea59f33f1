# The job that `replaylake nightly` runs once, and that `replaylake schedule` repeats.
# It imports new logs, improves on their PID, and promotes the result only if the gate finds it better.

# example_logs.py writes logs to try this on. For your own, put them in logs/ and draft their spec with
#   replaylake import 'logs/*.csv' --suggest > datasets/heater.yaml
imports:
  heater: {paths: ["logs/*.csv"], spec: datasets/heater.yaml}

training:
  tasks: [heater]
  learner: auto  # picks a method from the data, and says why

# The policy enforces these itself. If a reading is impossible, it falls back on the logged PID.
limits:
  inputs: {Temperature: [0, 120]}  # the lowest and highest possible reading
  rate: {Heat: 20}  # the largest change in one step

nightly:
  window: 90d  # older logs are not used
  holdout: {last: 14d}  # the gate judges on these days, and training does not see them

registry:
  model: heater
