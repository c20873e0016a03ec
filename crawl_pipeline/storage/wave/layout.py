"""Where everything lives under `<store>/<name>/`."""

STUDY = "study.json"
WORK = "work"
WAVES = "waves"

#: The part of a wave that holds the stages after the shards.
WHOLE_WAVE = "wave"


def shard_part(shard: int) -> str:
    return f"shard-{shard}"


def pinned_list(fingerprint: str) -> str:
    return f"seeds/{fingerprint}"


def published(wave: str) -> str:
    return f"{WAVES}/{wave}"


def manifest(wave: str) -> str:
    return f"{published(wave)}/manifest.json"


def work(wave: str) -> str:
    """Everything unfinished. It is removed once the wave is published."""
    return f"{WORK}/{wave}"


def wave_start(wave: str) -> str:
    return f"{work(wave)}/wave.json"


def head(wave: str, part: str) -> str:
    return f"{work(wave)}/heads/{part}.json"


def runs(wave: str) -> str:
    return f"{work(wave)}/runs"


def canary_answered(wave: str) -> str:
    return f"{work(wave)}/canary-answered.json"


def segments(wave: str, part: str) -> str:
    return f"{work(wave)}/{part}/segments"


def stage_files(wave: str, part: str, stage: str, epoch: int) -> str:
    """The epoch keeps an owner that was replaced from overwriting its successor's files."""
    return f"{work(wave)}/{part}/{stage}/{epoch}"
