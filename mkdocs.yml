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
  - Data: [lake.md, formats.md, logs.md, collect.md, suites.md, transforms.md]
  - Learning: [learners.md, limits.md, plants.md, sequence-models.md, goals.md, continual.md, compare.md, gate.md, gpu.md]
  - Running: [pipeline.md, python.md, registry.md, operations.md, deploying.md]
  - Reference: [reference/commands.md, reference/config.md, reference/python.md, benchmarks.md, architecture.md]
