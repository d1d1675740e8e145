site_name: gambol
use_directory_urls: false
strict: true
hooks: [docs/site_hooks.py]
exclude_docs: |
  *.py
  __pycache__/
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]
extra_css: [site.css]
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, {toc: {permalink: true}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_source: false
            docstring_section_style: list
            separate_signature: true
            docstring_options: {warnings: false}
nav:
  - Home: index.md
  - installing.md
  - choosing.md
  - Tutorials:
      - tutorials/first-agent.md
      - tutorials/robot.md
      - tutorials/demonstrations.md
      - tutorials/pixels-to-plan.md
      - tutorials/sparse-reward.md
  - Policies: [training.md, sac.md, imitation.md, actions.md, exploration.md, signals.md, observations.md]
  - Models of the world: [planning.md, loop.md, world.md, motion.md, objects.md]
  - Data and machines: [episodes.md, runs.md, batched-envs.md, workers.md, deploying.md, migrating.md]
  - Benchmarks:
      - benchmarks.md
      - benchmarks/learning.md
      - benchmarks/robots.md
      - benchmarks/exploration.md
      - benchmarks/world-models.md
      - benchmarks/video.md
      - benchmarks/speed.md
  - Reference: [reference.md, python.md, api.md, limits.md, architecture.md, contributing.md]
