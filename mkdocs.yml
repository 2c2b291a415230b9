site_name: segarray
site_description: Accurate, repeatable segment reductions for any array, on GPU and CPU
strict: true
exclude_docs: "*.py"
not_in_nav: benchmarks/
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

nav:
  - index.md
  - reference.md
  - results.md
  - accuracy.md
  - libraries.md
  - gradients.md
  - migration.md
  - dask.md
  - benchmarks.md
  - architecture.md

theme:
  name: material
  font: false # No web fonts.
  features: [content.code.copy]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/inspect_public.py]
            docstring_style: numpy
            docstring_section_style: list
            heading_level: 3
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
