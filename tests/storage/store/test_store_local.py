"""The store in a folder, when processes freeze or die and the disk fails."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from crawl_pipeline.errors import OwnFault
from crawl_pipeline.storage.store.base import Conflict
from crawl_pipeline.storage.store.local import LocalStore


@pytest.fixture
def root(tmp_path):
    return tmp_path / "study"


@pytest.fixture
def store(root):
    return LocalStore(root)


def on_disk(folder):
    """Every file, hidden ones too."""
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


SIGNALLED = """
import os, sys
from pathlib import Path
from crawl_pipeline.storage.store.local import LocalStore
from crawl_pipeline.storage.store.base import Conflict

store, signal, steps = LocalStore(Path(sys.argv[1])), int(sys.argv[2]), int(sys.argv[3])

def step(event, arguments):
    global steps
    if event in ("os.rename", "os.link", "os.listdir", "os.remove", "os.rmdir"):
        steps -= 1
        if steps == -1:
            os.kill(os.getpid(), signal)

sys.addaudithook(step)
try:
    exec(sys.argv[4])
except Conflict:
    sys.exit(3)
"""


def signalled_at(step, signal, root, code):
    """A process that runs `code` on the store, and signals itself just before its n-th change to a folder."""
    return subprocess.Popen([sys.executable, "-c", SIGNALLED, root, str(signal.value), str(step), code])


def test_a_frozen_swap_neither_blocks_nor_overwrites(store, root):
    exits = []
    for step in count():
        store.put("head", b"old")
        _, version = store.get_versioned("head")
        sleeper = signalled_at(step, signal.SIGSTOP, root, f"store.swap('head', b'sleeper', {version!r})")
        if not os.WIFSTOPPED(os.waitpid(sleeper.pid, os.WUNTRACED)[1]):
            break
        try:
            store.swap("head", b"rival", version)
            expected = (3, b"rival")
        except Conflict:
            expected = (0, b"sleeper")
        sleeper.send_signal(signal.SIGCONT)
        exits.append(sleeper.wait())
        assert (exits[-1], on_disk(root)) == (expected[0], {"head": expected[1]})
    assert exits.count(3) >= 3
    assert 0 in exits


def test_publishing_survives_a_kill_at_any_step(store, root):
    files = {"warc/a": "work/w/a"}
    published = {"warc/a": b"a", "manifest.json": b"m"}
    for step in count():
        shutil.rmtree(root, ignore_errors=True)
        store.put("work/w/a", b"a")
        store.put("work/w/m", b"m")
        store.put("waves/w/stray", b"")
        status = signalled_at(step, signal.SIGKILL, root, f"store.publish('waves/w', {files}, 'work/w/m')").wait()
        assert on_disk(root / "waves/w") in ({"stray": b""}, {}, published)
        assert list(store.list("work")) == [("work/w/a", 1), ("work/w/m", 1)]
        store.publish("waves/w", files, "work/w/m")
        store.delete_prefix("work/w")
        assert on_disk(root) == {f"waves/w/{name}": data for name, data in published.items()}
        if status == 0:
            break
        assert status == -signal.SIGKILL
    assert step >= 5


def test_a_write_is_synced_before_it_is_visible_and_its_folders_after(store, root, monkeypatch):
    synced, fsync = [], os.fsync

    def record(descriptor):
        synced.append((os.fstat(descriptor).st_ino, (root / "a/b").exists()))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", record)
    store.put("a/b", b"")
    order = [(root.parent, False), (root, False), (root / "a/b", False), (root / "a", True)]
    assert synced == [(path.stat().st_ino, visible) for path, visible in order]


def test_files_are_linked_or_else_copied(store, root, tmp_path, monkeypatch):
    source = tmp_path / "source"
    source.write_bytes(b"data")
    store.put_file("work/a", source)
    store.put("work/m", b"m")
    store.publish("waves/1", {"a": "work/a"}, "work/m")
    assert (root / "waves/1/a").samefile(source)

    monkeypatch.setattr(os, "link", failing(errno.EXDEV))
    store.put_file("work/b", source)
    store.publish("waves/2", {"b": "work/b"}, "work/m")
    assert on_disk(root / "waves/2") == {"b": b"data", "manifest.json": b"m"}
    assert not (root / "work/b").samefile(source)


def failing(code):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    return fail


@pytest.mark.parametrize(("code", "fix"), [(errno.ENOSPC, "Free some space"), (errno.EACCES, "Give this user access")])
def test_a_failing_disk_is_our_fault_and_loses_nothing(store, root, tmp_path, monkeypatch, code, fix):
    version = store.swap("work/a", b"old", None)
    (tmp_path / "source").write_bytes(b"new")
    monkeypatch.setattr(os, "fsync", failing(code))
    for write in (
        lambda: store.put("work/a", b"new"),
        lambda: store.swap("work/a", b"new", version),
        lambda: store.put_file("work/a", tmp_path / "source"),
        lambda: store.publish("waves/w", {"a": "work/a"}, "work/a"),
    ):
        with pytest.raises(OwnFault, match=f"{root}.*{os.strerror(code)}. {fix}"):
            write()
        assert on_disk(root) == {"work/a": b"old"}


def test_a_swallowed_write_error_still_keeps_the_file_out(store, root, monkeypatch):
    class Full:
        write = failing(errno.ENOSPC)
        close = failing(errno.ENOSPC)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", lambda *_, **__: Full())
        with pytest.raises(OwnFault, match="Free some space"), store.writer("a") as writer, suppress(OwnFault):
            writer.write(b"lost")
    assert on_disk(root) == {}


def test_a_file_in_place_of_the_folder_is_named(store, root):
    root.write_text("")
    with pytest.raises(OwnFault, match="Move the file"):
        store.put("a/b", b"")


def test_a_late_swap_does_not_bring_a_deleted_prefix_back(store, root):
    version = store.swap("work/w/heads/0", b"1", None)
    store.delete_prefix("work")
    with pytest.raises(Conflict):
        store.swap("work/w/heads/0", b"2", version)
    assert list(root.iterdir()) == []


def test_a_study_on_disk_imports_neither_dagster_nor_boto(tmp_path):
    code = """
import sys
from crawl_pipeline.storage.store.schemes import open_store
from crawl_pipeline.study import StudySettings
open_store(StudySettings(name="s", contact="mailto:a@example.org", seeds="seeds.txt"))
print(sorted({"dagster", "boto3", "botocore"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
