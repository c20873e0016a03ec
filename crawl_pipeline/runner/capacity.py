"""What this machine has for workers: its cores, and the memory that it and this process's container have left."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from crawl_pipeline.stages.planner import Capacity
from crawl_pipeline.storage.wave.machine import usual_workers

#: Each costs its parent three open files, and the host gate another writer.
MOST_EXTRA_WORKERS = 64
#: By the controller's name in /proc/self/cgroup, which version 2 leaves empty: the files with a group's limit and
#: its use, and the line of memory.stat that says how much of that is cache which the kernel would drop.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def capacity_now(workers: int | None = None) -> Capacity:
    """Measures this machine. A number of `workers` that the user gave is kept to."""
    working = workers or usual_workers()
    return Capacity(working, most=workers or working + MOST_EXTRA_WORKERS, free_memory=free_memory())


def free_memory(root: Path = Path("/")) -> int:
    return min([psutil.virtual_memory().available, *_left_in_cgroups(root)])


def _left_in_cgroups(root: Path) -> Iterator[int]:
    """Yields what is left under each limit of this process's control groups and their parents.

    A container has its own group at the top of the mount, whatever path it is told.
    """
    with suppress(OSError):  # only Linux has them
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, path = line.split(":", 2)
            if controller not in _CGROUP_FILES:
                continue
            (limit, used, cache), group = _CGROUP_FILES[controller], Path(path.lstrip("/"))
            for folder in (root / "sys/fs/cgroup" / controller / each for each in (group, *group.parents)):
                with suppress(OSError, ValueError):  # it has no limit
                    left = int((folder / limit).read_text()) - int((folder / used).read_text())
                    counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                    yield left + int(counts.get(cache, 0))
