site_name: pgo2-lightning
# The site then opens from a folder, with no server.
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/mkdocs_hook.py]
watch: [README.md, pgo2_lightning]

theme: readthedocs
extra_css: [manual.css]

nav:
  - Home: index.md
  - tutorial.md
  - Improve a real system: [logs.md, ask-and-tell.md, limits.md, evaluate-and-export.md]
  - Train: [lightning.md, config.md, runs.md, tensorboard.md]
  - Understand it: [method.md, model.md, algorithms.md]
  - Compare methods: [domains.md, benchmark.md, comparison.md, results.md, performance.md]
  - Build on it: [extending.md, architecture.md, api.md]

# Under --strict, each of these fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
