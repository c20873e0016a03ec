"""Ways to damage what a shard has stored, and a shard that has fetched everything and is about to be packed."""

from unittest.mock import patch

import pytest

from crawl_pipeline.errors import Interrupted
from crawl_pipeline.storage.ledger.changes import Captured
from crawl_pipeline.storage.ledger.journal import sealed_changes
from crawl_pipeline.storage.wave.heads import read_head
from crawl_pipeline.tables.rows import Rows
from tests.trial import first_pass, retry_passes, seed_list, warc_files


def changed(data, at):
    return data[:at] + bytes(byte ^ 0x55 for byte in data[at : at + 4]) + data[at + 4 :]


#: Each takes a file's bytes and a place in them, and returns other bytes, or None to have the file deleted.
HARMS = {
    "changed": changed,
    "truncated": lambda data, at: data[:at],
    "lengthened": lambda data, at: data + b"more",
    "shifted": lambda data, at: data[:at] + b"more" + data[at:],
    "emptied": lambda data, at: b"",
    "deleted": lambda data, at: None,
}


def harm(store, key, how, at=None):
    data = store.get(key) or b""
    data = HARMS[how](data, len(data) // 2 if at is None else at)
    if data is None:
        store.delete([key])
    else:
        store.put(key, data)


def fetched(trial):
    context = trial.context()
    seed_list(context, "w1")
    first_pass(context, "w1", 0)
    retry_passes(context, "w1", 0)
    return context.store


def repair_without_packing(trial):
    with patch.object(Rows, "finish", side_effect=Interrupted), pytest.raises(Interrupted):
        warc_files(trial.context(), "w1", 0)


def segments_of(store, wave="w1"):
    return read_head(store, wave, "shard-0").segments(wave, "shard-0")


def records_of(store, url, wave="w1"):
    """Each capture of a URL, with its segment."""
    changes = ((each, change) for each in segments_of(store, wave) for change in sealed_changes(store, each))
    return [(each, change) for each, change in changes if isinstance(change, Captured) and change.url == url]


def harm_record(store, url, which=0, wave="w1"):
    segment, capture = records_of(store, url, wave)[which]
    harm(store, segment.warc, "changed", capture.offset + capture.length // 2)


def repairs_in(wave):
    return [gap for gap in wave.interruptions() if "taken back" in gap["cause"]]
