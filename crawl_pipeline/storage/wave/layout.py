"""Where everything lives under `<store>/<name>/`."""

import re

STUDY = "study.json"
REMOVALS = "removals.json"
LISTS = "seeds"
WORK = "work"
WAVES = "waves"
#: A pilot is stored as a wave is, but in these two folders, where nothing that lists a study's waves looks.
PILOTS, PILOT_WORK = "pilots", "pilot-work"
#: No wave's name can start so.
PILOT_PREFIX = "_pilot-"
#: What is derived from the finished waves, to spare the next one reading them all. It may be deleted at any time.
HISTORY = "history"
CATALOGUE = f"{HISTORY}/waves.json"

#: The work of `forget`, `prune` and `delete`, which has a head as a wave's does. No wave can have this name.
REMOVAL = "_removal"
_AMENDMENT_PREFIX = "_extract-"

#: The part of a wave that holds the stages after the shards.
WHOLE_WAVE = "wave"


def part_name(shard: int | None) -> str:
    return WHOLE_WAVE if shard is None else f"shard-{shard}"


def pinned_list(fingerprint: str) -> str:
    return f"{LISTS}/{fingerprint}"


def is_pilot(wave: str) -> bool:
    return wave.startswith(PILOT_PREFIX)


def called(wave: str) -> str:
    """Names a wave or a pilot in a sentence."""
    return f"pilot {wave.removeprefix(PILOT_PREFIX)}" if is_pilot(wave) else f"wave {wave}"


def published(wave: str) -> str:
    return f"{PILOTS if is_pilot(wave) else WAVES}/{wave}"


def manifest(wave: str) -> str:
    return f"{published(wave)}/manifest.json"


def analyses(wave: str) -> str:
    """Names the folder that has one for each analysis of a wave."""
    return f"analyses/{wave}"


def user_code(sha256: str) -> str:
    """Names the copy of a user's file."""
    return f"code/{sha256}.py"


def work(wave: str) -> str:
    """Names the folder of everything unfinished. It is removed once the wave is published."""
    return f"{PILOT_WORK if is_pilot(wave) else WORK}/{wave}"


def amendment(wave: str) -> str:
    """Names the work that adds to a published wave. No wave can have this name, so it is not tidied away with one."""
    return _AMENDMENT_PREFIX + wave


def is_amendment(name: str) -> bool:
    return name.startswith(_AMENDMENT_PREFIX)


def wave_start(wave: str) -> str:
    return f"{work(wave)}/wave.json"


def heads(wave: str) -> str:
    return f"{work(wave)}/heads"


def head(wave: str, part: str) -> str:
    return f"{heads(wave)}/{part}.json"


def commands(wave: str) -> str:
    return f"{work(wave)}/runs"


def stop_request(wave: str | None) -> str:
    return f"{work(wave) if wave else WORK}/stop.json"


def canary_answered(wave: str) -> str:
    return f"{work(wave)}/canary-answered.json"


def controls(wave: str) -> str:
    return f"{work(wave)}/controls.json"


def part(wave: str, part: str) -> str:
    return f"{work(wave)}/{part}"


def begun(wave: str, part: str) -> str:
    """Names an empty file that shows, from the start, that the part has had a head."""
    return f"{work(wave)}/{part}/begun"


def epoch_of(path: str) -> int:
    """Returns the epoch under which a segment, a stage's file or a repair was stored, from its path in `part`."""
    found = re.match(r"/(?:segments/\d+-|repairs/\w+/|\w+/)(\d+)", path)
    return int(found[1]) if found else 0


def segments(wave: str, part: str) -> str:
    return f"{work(wave)}/{part}/segments"


def repairs(wave: str, part: str, command: str | None) -> str:
    """Names the folder that has a file, named by its epoch, for each repair that a command or Dagster has made."""
    return f"{work(wave)}/{part}/repairs/{command or 'dagster'}"


def stage_files(wave: str, part: str, stage: str, epoch: int) -> str:
    """Names the folder of a stage's files. The epoch keeps a replaced owner from overwriting its successor's."""
    return f"{work(wave)}/{part}/{stage}/{epoch}"
