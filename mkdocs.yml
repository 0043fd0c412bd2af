site_name: climsignal
site_description: Find forced climate change, emulate Earth system models and assess interventions
site_dir: build/site
use_directory_urls: false  # So that the built pages open from disk.
exclude_docs: "*.py"
hooks: [docs/generated_pages.py]

nav:
  - Start:
      - First result: index.md
      - The built-in emulators: world.md
      - how-to/explore.md
  - How to:
      - how-to/read-data.md
      - how-to/fetch-data.md
      - how-to/attribute.md
      - how-to/date-maps.md
      - how-to/emulate.md
      - how-to/emulate-injection.md
      - how-to/injection-from-arise.md
      - how-to/assess.md
      - how-to/figures.md
  - Methods:
      - methods/attribution.md
      - methods/dating.md
      - methods/response.md
      - methods/injection.md
      - methods/variability.md
      - methods/paper-networks.md
      - methods/assessment.md
  - Validation:
      - validation/attribution.md
      - validation/dating.md
      - validation/emulator.md
      - validation/assessment.md
      - performance.md
  - Reference:
      - Command line: reference/command-line.md
      - Python: reference/python.md
      - reference/study.md
      - reference/input-data.md
      - reference/tables.md
      - reference/results.md
      - reference/evaluation.md
      - reference/synthetic-earth.md
      - reference/architecture.md

theme:
  name: readthedocs
  highlightjs: false
extra_css: [site.css]

validation:
  anchors: warn
  unrecognized_links: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_signature_annotations: true
            separate_signature: true
            merge_init_into_class: true
            members_order: source
            filters: ["!^_"]

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - pymdownx.arithmatex: {generic: true}
  - toc: {permalink: true}

extra_javascript:
  - https://cdnjs.cloudflare.com/ajax/libs/mathjax/3.2.2/es5/tex-mml-chtml.js
