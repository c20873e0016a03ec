# A study inside a lab's own Dagster project: see definitions.py.
name: libraries
contact: https://example.org/our-crawl
seeds: top.csv
analyses:
  scripts: detect.py:scripts
