# A study of the bundled practice web. Its waits are far shorter than real sites deserve.
name: demo
contact: https://example.org/our-crawl
seeds: seeds.csv
shards: 2
analyses:
  practices: practices.py:practices
politeness:
  delay: 0.1s
  per_address: 0  # every practice site is at 127.0.0.1
fetch:
  timeout: 1.5s
  max_redirects: 5
retry:
  wait: 1s
network:
  practice_web: true
