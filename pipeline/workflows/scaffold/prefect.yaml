# Deployments for Prefect's work pools. `replaylake schedule` needs none of this.
#   prefect work-pool create gpu --type process && prefect work-pool create cpu --type process
#   prefect deploy --all
# Then on each machine, with replaylake installed and REPLAYLAKE_HOME naming the project's folder:
#   prefect worker start --pool gpu

# Nothing is fetched: the flows come with the package, and find the project by REPLAYLAKE_HOME.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: .

deployments:
  - name: nightly
    entrypoint: replaylake.flows.nightly.nightly_flow
    parameters: {config: params.yaml}
    work_pool: {name: gpu}
    concurrency_limit: 1
    schedules:
      - {cron: "0 2 * * *", timezone: UTC}

  - name: maintenance
    entrypoint: replaylake.flows.nightly.maintenance_flow
    parameters: {config: params.yaml}
    work_pool: {name: cpu}
    concurrency_limit: 1
    schedules:
      - {cron: "0 12 * * 0", timezone: UTC}

  - name: pipeline
    entrypoint: replaylake.flows.pipeline.pipeline_flow
    parameters: {config: params.yaml}
    work_pool: {name: gpu}
    concurrency_limit: 1

  # One training on demand: prefect deployment run replaylake-train/train -p dataset=plant -p steps=50000
  - name: train
    entrypoint: replaylake.flows.stages.train_flow
    work_pool: {name: gpu}
