site_name: koopmanrl
use_directory_urls: false

theme:
  name: readthedocs
  highlightjs: false  # it would come from another host

nav:
  - Overview: README.md
  - Tutorials: [tutorial-environment.md, tutorial-logs.md]
  - Methods: [tensor.md, method.md, online.md, offline.md, mpc.md]
  - Your system: [your-system.md, logs.md, explain.md, export.md]
  - Experiments: [command-line.md, python.md, recipes.md, own-parts.md, reference.md, runs.md, campaigns.md]
  - Measurements: [results.md, performance.md, studies.md]
  - Development: [architecture.md, CONTRIBUTING.md, CHANGELOG.md]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

hooks: [scripts/mkdocs_hooks.py]

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences

plugins:
  - search:
      separator: '[\s\-,:=()/.]+'  # so that `policy.act` is found by either word
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            members: false
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            docstring_section_style: list
