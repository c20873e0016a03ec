"""The first commands that a new user meets: `demo`, `init` and `seeds`."""

import json
import os
import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

from crawl_pipeline.cli.analyse import analyse_new_wave
from crawl_pipeline.cli.arguments import open_study
from crawl_pipeline.cli.run import crawl, next_wave
from crawl_pipeline.cli.terminal import say, show, while_read
from crawl_pipeline.errors import BadInput

_BATCH_ROWS = 200_000
#: Taken for a list that `init` cannot count. It gives shards that suit up to 3 million entries.
_ROWS_IF_UNKNOWN = 400_000

_STUDY = """\
name: {name}
contact: {contact}  # sent in the User-Agent, so that site owners can reach you
seeds: {seeds}
shards: {shards}  # the units of parallel work, for {size}; fixed after the first wave
fetch:
  follow_forwards: true  # an almost empty page that forwards at once counts as a redirect
  timeout: 30s  # one whole request
  max_body: 10MB  # a longer body is cut, and marked

# The rest shows the defaults. docs/settings.md has every key.
store: data  # a folder, or s3://bucket/prefix
politeness:
  delay: 1s  # per host, from the end of one response to the next request
retry:
  attempts: 3  # the first included
  wait: 1m  # between passes
"""


def seeds(
    file: Annotated[str, typer.Argument(metavar="FILE", help="Text, CSV, xlsx, OPML, bookmarks and more.")],
    column: Annotated[str | None, typer.Option(help="The column of addresses: its name, or its number from 1.")] = None,
    top: Annotated[int | None, typer.Option(min=1, help="Take only the first N entries by rank.")] = None,
    sample: Annotated[int | None, typer.Option(min=1, help="Take a seeded sample of this size, after --top.")] = None,
    sample_seed: Annotated[int, typer.Option(min=0, max=2**63 - 1, help="The same seed draws the same sample.")] = 0,
    by_rank: Annotated[bool, typer.Option("--by-rank", help="Sample equally from each power of ten.")] = False,
    sheet: Annotated[str | None, typer.Option(help="A workbook's sheet: its name, or its number from 1.")] = None,
) -> None:
    """Print how a seed list is read, as CSV. Nothing is fetched."""
    import polars as pl

    from crawl_pipeline.dataset.export.files import destination, neutralised, scratch_folder
    from crawl_pipeline.seeds import read_list
    from crawl_pipeline.study.settings import Seeds, SeedSample

    if re.match(r"https?://", file, re.IGNORECASE):
        raise BadInput("`seeds` never uses the network. Download the list and give its path; a study takes the URL.")
    if sample is None and (by_rank or sample_seed):
        raise BadInput("--by-rank and --sample-seed say how to draw a sample: give its size with --sample.")
    drawn = None if sample is None else SeedSample(size=sample, seed=sample_seed, by="rank" if by_rank else "random")
    settings = Seeds(source=".", column=column, sheet=sheet, top=top, sample=drawn)

    with scratch_folder() as scratch:
        seed_list = read_list(Path(file), settings, strip_params=(), scratch=scratch)
        entries = pl.scan_parquet(seed_list.entries, glob=False)
        # Control characters could drive the terminal.
        typed = neutralised(pl.col("input").str.replace_all(r"\p{Cc}", "\ufffd"))
        shown = entries.select("seed_row", "rank", typed, "url", "problem")
        with while_read(), destination(None) as out:
            for start in range(0, seed_list.rows, _BATCH_ROWS):
                out.write(shown.slice(start, _BATCH_ROWS).collect().write_csv(include_header=start == 0).encode())
        problems = dict(entries.group_by("problem").len().collect().rows())

    say(f"Read as: {seed_list.described}")
    counts = f"duplicate: {problems.get('duplicate', 0):,}; invalid: {problems.get('invalid_url', 0):,}"
    say(f"Entries: {seed_list.rows:,} ({counts})")
    say(f"Fingerprint: {seed_list.fingerprint}")


def demo(
    folder: Annotated[Path, typer.Option(help="Where the study and its waves go.")] = Path("crawl-pipeline-demo"),
) -> None:
    """Run a wave on the bundled practice web. It needs no internet."""
    from crawl_pipeline.demo.install import install_demo

    crawled = []
    for study in install_demo(folder):
        say(f"Crawling the practice web on loopback, as {study} describes.")
        context = open_study(study)
        crawled.append((context, wave := next_wave(context)))
        if problem := crawl(context, wave, None):
            raise problem
    for context, wave in crawled:
        if problem := analyse_new_wave(context, wave):
            raise problem
    named = shlex.quote(str(folder))
    say(f"\nTo look at the results in a browser: crawl-pipeline view {named}")
    say(f"To start further waves in the Dagster UI: crawl-pipeline ui {named}")


def init(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The study's name. The file is NAME.yaml.")],
    seeds: Annotated[str, typer.Option(metavar="FILE", help="The seed list: a path or URL.")],
    contact: Annotated[str, typer.Option(metavar="URL", help="A page about your crawl, or a mailto: address.")],
) -> None:
    """Write a short, commented study file. It chooses the number of shards from the list's size."""
    from crawl_pipeline.dataset.export.files import scratch_folder
    from crawl_pipeline.seeds.sizing import estimate_rows, shards_for
    from crawl_pipeline.study.loading import study_from

    file = Path(f"{name.removesuffix('.yaml')}.yaml")
    contact = f"mailto:{contact}" if "@" in contact and ":" not in contact else contact
    source = seeds if "://" in seeds or Path(seeds).is_absolute() else os.path.relpath(seeds, file.parent)
    settings = {"name": file.stem, "contact": contact, "seeds": source}
    is_download = study_from(settings, file).seeds.is_download
    if not is_download and not Path(seeds).is_file():
        raise BadInput(f"The seed list {seeds} is not a file.")
    # A download must go by the study's proxy and certificates, which the user has yet to write.
    with scratch_folder() as scratch:
        rows = None if is_download else estimate_rows(Path(seeds), scratch)
    shards = shards_for(_ROWS_IF_UNKNOWN if rows is None else rows)
    size = "a list of unknown size" if rows is None else f"about {round(rows, 2 - len(str(rows))):,} rows"
    text = _STUDY.format(
        shards=shards,
        size=size,
        **{key: json.dumps(value, ensure_ascii=False) for key, value in settings.items()},
    )
    try:
        with file.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except FileExistsError:
        raise BadInput(f"{file} already exists. Edit it, or choose another name.") from None
    except OSError as error:
        raise BadInput(f"Cannot write {file}: {error.strerror}.") from None
    if rows is None:
        why = "was not downloaded" if is_download else "cannot be read"
        say(
            f"The list {why}, so its size is unknown and `shards` is {shards}. "
            "Before the first wave, raise that to one for every 200,000 entries if there are more than 3 million."
        )
    show(f"Wrote {file}.\nTo try it on a few seeds: crawl-pipeline run {file} --pilot 200")
    show(f"To start a wave: crawl-pipeline run {file}")
