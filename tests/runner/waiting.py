"""A list on which every shard waits, and an instance from when that held up the others."""

from crawl_pipeline.policy.sites import shard_of
from tests.crash.scene import Held

RELEASED_CONFIG = """\
telemetry:
  enabled: false
run_coordinator:
  module: dagster
  class: QueuedRunCoordinator
  config:
    # A shard keeps one core busy, unless it mostly waits for slow sites.
    max_concurrent_runs: {}
    dequeue_interval_seconds: 2
# A line of the user's.
"""


def held_in_every_shard(web, shards):
    """Returns an answer that is held back, and one seed for each shard that gets it."""
    answer, hosts = Held(), {shard_of(host := f"slow{n}.test", shards): host for n in range(shards * 30)}
    for host in hosts.values():
        web.site(host, {"/": answer})
    return answer, [f"http://{host}/" for host in hosts.values()]
