"""Making a bundle: a folder that appears whole or not at all."""

import logging
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from crawl_pipeline.dataset.analyses.results import WaveResults
from crawl_pipeline.dataset.bundle.masks import Masks
from crawl_pipeline.dataset.bundle.study_file import LIST, STORE, copy_list, pin, write_study_file
from crawl_pipeline.dataset.bundle.waves import WaveCopier
from crawl_pipeline.dataset.compare.comparing import Finished, stored_comparisons
from crawl_pipeline.dataset.export.files import scratch_folder
from crawl_pipeline.errors import BadInput, Busy, OwnFault
from crawl_pipeline.report.writeup.documents import render
from crawl_pipeline.storage.store import disk
from crawl_pipeline.storage.store.base import UNFINISHED, Store, digest_of
from crawl_pipeline.storage.store.local import LocalStore
from crawl_pipeline.storage.wave import layout
from crawl_pipeline.storage.wave.records import Manifest, finished_wave, finished_waves
from crawl_pipeline.storage.wave.removals import Removal, read_removals
from crawl_pipeline.study import StudySettings
from crawl_pipeline.study.settings import FOCUS_CODE

CHECKSUMS = "SHA256SUMS"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Bundle:
    waves: list[Manifest]
    left_out: list[str]  #: the settings that its study file lacks
    size: int


def write_bundle(
    study: StudySettings, store: Store, folder: Path, *, with_content: bool, tell: Callable[[str], None]
) -> Bundle:
    removals = read_removals(store)
    waves, folder = finished_waves(store) or [finished_wave(store, None)], _checked(folder, store)  # which says why not
    draft = folder.with_name(f"{UNFINISHED}{folder.name}")
    with disk.disk_faults("write", folder), scratch_folder() as scratch:
        disk.remove_tree(draft)  # of a command that was killed
        disk.make_folder(draft)
        try:
            copier = WaveCopier(
                store, LocalStore(draft / STORE / study.name), Masks(study, waves), with_content, scratch
            )
            left_out = _copy_inputs(study, copier, waves, draft)
            for wave in waves:
                tell(f"Copying wave {wave.wave}.")
                copier.copy_wave(wave)
            sides = [Finished(store, wave).side for wave in waves]
            for comparison in stored_comparisons(store):
                if comparison.result.before in sides and comparison.result.after in sides:
                    copier.copy_comparison(comparison)
            about = {"study": study, "waves": waves, "left_out": left_out, "release": version("crawl-pipeline")}
            (draft / "README.md").write_text(render("bundle.md", with_content=with_content, **about), "utf-8")
            size = _write_checksums(draft)
            _check_unchanged(store, removals)
            disk.move(draft, folder)
        except OwnFault:
            _check_unchanged(store, removals)  # a file that has been rewritten would pass for a damaged one
            raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return Bundle(waves, left_out, size)


def _check_unchanged(store: Store, removals: list[Removal]) -> None:
    if read_removals(store) != removals:
        raise Busy("A `forget`, `prune` or `delete` has changed the study meanwhile. Repeat the command.")


def _checked(folder: Path, store: Store) -> Path:
    folder = folder.resolve()
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise BadInput(f"{folder} exists already. Give -o a new folder, or an empty one.")
    if not store.is_remote and folder.is_relative_to(Path(store.location()).resolve()):
        raise BadInput(f"{folder} is inside the study's store. Give -o a folder elsewhere.")
    return folder


def _copy_inputs(study: StudySettings, copier: WaveCopier, waves: list[Manifest], draft: Path) -> list[str]:
    """Writes the study file, every list that a wave had, and every version of the user's code."""
    source, target = copier.source, copier.target
    results = [result for wave in waves for result in WaveResults(source, wave).all()]
    as_crawled = study.model_copy(update={"shards": waves[-1].settings["shards"]})
    bundled, left_out = write_study_file(as_crawled, results, draft)
    if study.focus.function and bundled.focus.function:  # so that a repeat does not seem to have other settings
        copier.masks.references[study.focus.function] = bundled.focus.function
    for pinned in {wave.seeds.fingerprint: wave.seeds for wave in waves}.values():
        listed = copy_list(source, target, pinned, copier.scratch)
        if pinned.fingerprint == waves[-1].seeds.fingerprint:
            shutil.copyfile(listed, draft / LIST)
    pin(source, target, waves[-1].seeds, bundled)

    digests = {wave.settings.get(FOCUS_CODE) for wave in waves}
    digests |= {digest for result in results for digest in (result.code_sha256, *result.imports.values())}
    for key in map(layout.user_code, filter(None, digests)):
        if (code := source.get(key)) is not None:
            target.put(key, code)
    for file in sorted(draft.rglob("*.py")):
        if any(private.encode() in file.read_bytes() for private in copier.masks.private):
            log.warning("Your code names a local path or a secret. Look at %s in the bundle.", file.relative_to(draft))
    return left_out


def _write_checksums(draft: Path) -> int:
    """Lists every file as `sha256sum` does, and returns their size."""
    files = sorted(path for path in draft.rglob("*") if path.is_file())
    lines = (f"{digest_of(path)}  {path.relative_to(draft).as_posix()}\n" for path in files)
    (draft / CHECKSUMS).write_text("".join(lines), "utf-8")
    return sum(path.stat().st_size for path in files)
