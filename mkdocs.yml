site_name: Rayshift
site_description: Camera-controlled image generation in PyTorch
strict: true

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

nav:
  - Home: index.md
  - Guides:
      - Editing photos: guides/editing.md
      - Generating: guides/generating.md
      - The studio: guides/studio.md
      - The bundled models: guides/models.md
      - Preparing data: guides/data.md
      - Learning cameras: guides/cameras.md
      - Training: guides/training.md
      - Radiance fields: guides/radiance.md
      - Evaluation: guides/evaluation.md
      - The library: guides/library.md
      - Official checkpoints: guides/official.md
      - EG3D and GMPI: guides/eg3d.md
  - Reference:
      - Command line: reference/cli.md
      - Python API: reference/api.md
      - Settings: reference/settings.md
      - Formats and limits: reference/formats.md
      - Color and metadata: reference/metadata.md
      - Conventions: reference/conventions.md
      - Architecture: reference/architecture.md
  - Results: results.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - attr_list
  - mkdocs-click
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

hooks: [tools/mkdocs_hooks.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 2
            show_root_heading: true
            show_root_full_path: false
            show_source: false
