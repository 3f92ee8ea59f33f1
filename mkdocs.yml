site_name: replaylake
site_dir: build/site
strict: true
exclude_docs: /results/  # the parts from which results.md is made
theme:
  name: material
  font: false  # so that the pages load nothing from elsewhere
  features: [content.code.copy, navigation.sections, navigation.tabs]
hooks: [tools/formulas.py]
extra_css: [style.css]
markdown_extensions:
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.superfences
  - toc: {permalink: true}
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}
nav:
  - Start: index.md
  - Tutorials: [tutorials/engineer.md, tutorials/roboticist.md, tutorials/researcher.md]
  - How-to guides:
      - Data:
          - how-to/logs.md
          - how-to/formats.md
          - how-to/collect.md
          - how-to/suites.md
          - how-to/lake.md
          - how-to/transforms.md
      - Training:
          - how-to/train.md
          - how-to/demonstrations.md
          - how-to/cameras.md
          - how-to/limits.md
          - how-to/continual.md
          - how-to/instructions.md
          - how-to/drift.md
          - how-to/finetune.md
          - how-to/flywheel.md
          - how-to/gpu.md
      - Judging:
          - how-to/evaluate.md
          - how-to/compare.md
          - how-to/gate.md
      - Running:
          - how-to/pipeline.md
          - how-to/python.md
          - how-to/operations.md
          - how-to/registry.md
          - how-to/deploying.md
  - Methods:
      - methods/learners.md
      - methods/plants.md
      - methods/flows.md
      - methods/sequence-models.md
      - methods/goals.md
      - methods/goal-values.md
      - methods/image-encoders.md
      - methods/continual.md
      - methods/pretraining.md
      - methods/regimes.md
      - methods/world-models.md
      - methods/finetune.md
      - methods/transforms.md
      - methods/behaviours.md
      - methods/off-policy-evaluation.md
  - Reference:
      - reference/commands.md
      - reference/config.md
      - reference/python.md
      - reference/metrics.md
      - reference/lake-format.md
      - glossary.md
      - architecture.md
  - results.md
