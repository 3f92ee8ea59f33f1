# The pipeline that `replaylake run` and `dvc repro` both carry out. It imitates demonstrations.

# robot.py stands in for your robot and its operator. To use your own recordings, replace this section with
#   imports: {demonstrations: {paths: [recordings/]}}
collect:
  demonstrations: {env: "robot:Arm", behaviour: "robot:Operator", episodes: 100, time_limit: 40}

training:
  tasks: [demonstrations]
  learner: flow  # keeps different ways of doing the task apart, where `bc` would average them
  steps: 3000  # real demonstrations need 20,000 updates or more, and the default width
  settings: {width: 128}

evaluation:
  metric: success
  episodes: 50

registry:
  model: arm

# Lets other commands, such as `replaylake evaluate`, import the env that the policy names.
trust: [robot]
