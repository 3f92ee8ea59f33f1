site_name: replaylake
site_dir: build/site
strict: true
theme:
  name: material
  font: false  # so that the pages load nothing from elsewhere
  features: [content.code.copy, navigation.sections]
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}
nav:
  - index.md
  - Tutorials: [tutorials/researcher.md, tutorials/engineer.md, tutorials/roboticist.md]
  - Data: [how-to/lake.md, how-to/formats.md, how-to/logs.md, how-to/collect.md, how-to/suites.md, methods/transforms.md]
  - Learning: [methods/learners.md, how-to/limits.md, methods/plants.md, methods/sequence-models.md, methods/goals.md, methods/continual.md, how-to/compare.md, how-to/gate.md, how-to/gpu.md]
  - Running: [how-to/pipeline.md, how-to/python.md, how-to/registry.md, how-to/operations.md, how-to/deploying.md]
  - Reference: [reference/commands.md, reference/config.md, reference/python.md, benchmarks.md, architecture.md]
