# The manual as a site. scripts/docs builds it.
site_name: gradwire
site_dir: build/site
use_directory_urls: false # So that it can be read from the disk, with no web server.

theme:
  name: material
  font: false # Or each page would fetch fonts from the network.
  features: [content.code.copy, navigation.footer, navigation.tabs, toc.integrate]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [client/python]
          options:
            filters: ["!^_"]
            inherited_members: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Guide:
      - guide/install.md
      - guide/mass-peak.md
      - guide/histograms.md
      - guide/events.md
      - guide/simulation.md
      - guide/partial-waves.md
      - guide/plots.md
      - guide/toys.md
      - guide/limits.md
      - guide/sweights.md
      - guide/models.md
      - guide/minimisers.md
      - guide/command-line.md
      - guide/amptools.md
      - guide/published-models.md
      - guide/laddu.md
      - guide/ampform.md
  - Reference:
      - reference/glossary.md
      - reference/roofit.md
      - reference/api.md
      - reference/expressions.md
      - reference/shapes.md
      - reference/physics.md
      - reference/importers.md
      - reference/numerical-rules.md
      - reference/files.md
      - reference/datasets.md
      - reference/likelihoods.md
      - reference/fits.md
      - reference/toys.md
      - reference/kernels.md
      - reference/connecting.md
      - reference/cli.md
      - reference/cpp.md
      - reference/performance.md
  - Operations:
      - operations/server.md
      - operations/security.md
      - operations/resources.md
      - operations/deployment.md
      - operations/replicas.md
      - operations/gpu.md
  - Internals:
      - internals/architecture.md
      - internals/ir.md
      - internals/protocol.md
      - internals/testing.md
