# The pipeline that `replaylake run` and `dvc repro` both carry out.

# Datasets from simulators. Those from files go under `imports`, as in
#   imports: {plant: {paths: [logs/], spec: datasets/example.yaml}}
collect:
  slow:
    env: CheetahVel-v0
    env_args: {speed: 0.5}
    behaviour: search
    quality: medium-replay
    medium_level: 0.9
    noise: 0.2
    episodes: 250
  brisk:
    env: CheetahVel-v0
    env_args: {speed: 1.5}
    behaviour: search
    quality: medium-replay
    medium_level: 0.9
    noise: 0.2
    episodes: 250
  fast:
    env: CheetahVel-v0
    env_args: {speed: 2.5}
    behaviour: search
    quality: medium-replay
    medium_level: 0.9
    noise: 0.2
    episodes: 250

# Datasets made from those go under `transforms`, and serve as tasks too, as in
#   transforms: {slow-more: {kind: synther, source: slow}}

# What all methods share.
training:
  tasks: [slow, brisk, fast]  # in the order of learning
  seeds: [0, 1, 2]
  learner: td3bc  # on one task, such as a plant's logs, start with `auto`, and no steps, settings or methods
  steps: 6000  # updates per task
  score_episodes: 10  # per cell of the score matrix
  settings:
    hidden: [128, 128]
    batch_size: 128
    learning_rate: 1.0e-3
    discount: 0.97
    target_rate: 0.02
    weighting: return  # the logs mix poor and good episodes
    weighting_temperature: 0.2

# Each method adds to `training`, or overrides its learner, steps or settings.
methods:
  finetune:
    strategy: finetune
  oer:
    strategy: oer
    selector: mbes
    replay_rows: 1000  # per task
    settings:
      dynamics_hidden: [64, 64]
      dynamics_steps: 1000

# The saved policies are scored on other episodes, and that score picks the one to register.
evaluation:
  episodes: 10

registry:
  model: cheetah-vel
