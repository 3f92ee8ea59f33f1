# Written by `replaylake init`. Tasks and methods are set in params.yaml, not here.
vars:
  - imports: {}
    collect: {}
    transforms: {}
    methods: {}
stages:
  import:
    foreach: ${imports}
    do:
      cmd: replaylake stage import ${key}
      params:
        - imports.${key}
      outs:
        - outputs/data/${key}
      always_changed: true
  collect:
    foreach: ${collect}
    do:
      cmd: replaylake stage collect ${key}
      params:
        - collect.${key}
      outs:
        - outputs/data/${key}
  transform:
    foreach: ${transforms}
    do:
      cmd: replaylake stage transform ${key}
      params:
        - transforms.${key}
      deps:
        - outputs/data/${item.source}
      outs:
        - outputs/data/${key}:
            persist: true
      always_changed: true
  pretrain:
    cmd: replaylake stage pretrain
    params:
      - params.yaml:
    deps:
      - outputs/data
    outs:
      - outputs/policies/_base:
          persist: true
  learner:
    cmd: replaylake stage learner
    params:
      - params.yaml:
    deps:
      - outputs/data
    outs:
      - outputs/policies/_learner:
          persist: true
      - outputs/scores/_learner/evaluation.json:
          persist: true
      - outputs/scores/_learner/scores.csv:
          persist: true
    metrics:
      - outputs/scores/_learner/metrics.json:
          persist: true
  train:
    foreach: ${methods}
    do:
      cmd: replaylake stage train ${key}
      params:
        - training
        - methods.${key}
      deps:
        - outputs/data
        - outputs/policies/_base
        - outputs/policies/_learner
      outs:
        - outputs/policies/${key}
  evaluate:
    foreach: ${methods}
    do:
      cmd: replaylake stage evaluate ${key}
      params:
        - evaluation
      deps:
        - outputs/policies/${key}
      outs:
        - outputs/scores/${key}/evaluation.json
      metrics:
        - outputs/scores/${key}/metrics.json
      plots:
        - outputs/scores/${key}/scores.csv:
            x: tasks_learned
            y: mean_score
  report:
    cmd: replaylake stage report
    params:
      - params.yaml:
    deps:
      - outputs/policies
      - outputs/scores
    outs:
      - outputs/report:
          persist: true
  register:
    cmd: replaylake stage register
    params:
      - registry
    deps:
      - outputs/policies
      - outputs/scores
    always_changed: true
