"""The `site` command."""

import json
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from crawl_pipeline.cli.arguments import StudyFile, open_study
from crawl_pipeline.cli.data import reading_tables
from crawl_pipeline.cli.terminal import columns, show, while_read
from crawl_pipeline.errors import OwnFault

if TYPE_CHECKING:
    import polars as pl

    from crawl_pipeline.dataset.lookup.subject import Subject
    from crawl_pipeline.dataset.lookup.waves import ListedWave
    from crawl_pipeline.stages.context import Context


class _InWave(NamedTuple):
    wave: "ListedWave"
    outcomes: "pl.DataFrame"
    arrivals: "pl.DataFrame"
    requests: "pl.DataFrame"
    is_inferred: bool
    was_forgotten: bool


def site(
    study: StudyFile,
    name: Annotated[str, typer.Argument(metavar="NAME", help="A host, which stands for its whole site, or one URL.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print `outcomes`, `arrivals` and `requests`.")] = False,
) -> None:
    """Show what happened to a site or URL in every wave, with every request that was made to it."""
    from crawl_pipeline.dataset.lookup.subject import read_subject
    from crawl_pipeline.dataset.lookup.waves import list_waves

    context = open_study(study)
    subject = read_subject(name, context.study.fetch.strip_params)
    found = []
    for wave in list_waves(context.store):
        try:
            found.append(_look_up(context, wave, subject))
        except OwnFault:  # a running wave moves its files as it goes
            found.append(_look_up(context, wave, subject))
    if as_json:
        _write_json(subject, found)
    else:
        show(_described(subject, context.study.name, found))


def _look_up(context: "Context", wave: "ListedWave", subject: "Subject") -> _InWave:
    from crawl_pipeline.dataset.lookup.trace import Trace
    from crawl_pipeline.dataset.lookup.waves import StoredWave

    with reading_tables():
        trace = Trace(StoredWave.named(context.study, context.store, wave.name), subject)
        outcomes, arrivals = (rows.sort("url_id").collect() for rows in (trace.outcomes(), trace.arrivals()))
        requests = trace.requests().sort("time").collect()
        return _InWave(wave, outcomes, arrivals, requests, trace.is_inferred, trace.was_forgotten)


def _write_json(subject: "Subject", found: list[_InWave]) -> None:
    import polars as pl

    from crawl_pipeline.dataset.export.files import destination, write_table

    with while_read(), destination(None) as file:
        file.write(f'{{"site": {json.dumps(subject.site)}'.encode())
        for table in ("outcomes", "arrivals", "requests"):
            waves = [each for each in found if table == "requests" or not each.wave.is_pilot]
            parts = [getattr(each, table).select(pl.lit(each.wave.name).alias("wave"), pl.all()) for each in waves]
            rows = pl.concat(parts) if parts else pl.DataFrame(schema={"time": pl.Datetime})
            file.write(f',\n"{table}": '.encode())
            write_table((rows.sort("time") if table == "requests" else rows).lazy(), "json", file)
        file.write(b"}\n")


def _described(subject: "Subject", study: str, found: list[_InWave]) -> str:
    from crawl_pipeline.report.writeup.formatting import counted

    involved = [each for each in found if each.outcomes.height or each.arrivals.height or each.requests.height]
    if not involved:
        return f"No wave or pilot of {study} has listed {subject.name} or sent it a request."
    requests = counted(sum(each.requests.height for each in involved), "request")
    which = "besides those that `forget` has removed" if any(each.was_forgotten for each in found) else "in all"
    return "\n\n".join([f"{subject.name} in {study}: {requests} {which}. Times are in UTC.", *map(_wave, involved)])


def _wave(found: _InWave) -> str:
    wave = found.wave
    title = f"{'Pilot' if wave.is_pilot else 'Wave'} {wave.name}, begun {wave.started_at:%Y-%m-%d %H:%M}"
    lines = [title if wave.is_finished else f"{title}, not finished"]
    tables = {
        "Outcomes": [_outcome(row) for row in found.outcomes.iter_rows(named=True)],
        "Redirected here": [_outcome(row) for row in found.arrivals.iter_rows(named=True)],
        "Requests": [_request(row) for row in found.requests.iter_rows(named=True)],
    }
    for heading, rows in tables.items():
        if rows:
            lines += [f"  {heading}", columns([("  ", *row) for row in rows], "<" * (1 + len(rows[0])))]
    if found.is_inferred:
        lines.append("  This wave is from release 1.0: its unanswered requests are worked out from failed attempts.")
    return "\n".join(lines)


def _outcome(row: dict[str, Any]) -> tuple[str, ...]:
    from crawl_pipeline.dataset.lookup.trace import cause_of
    from crawl_pipeline.report.writeup.formatting import counted

    where = row["url"] + (f" -> {row['final_url']}" if row["final_url"] not in (None, row["url"]) else "")
    return row["reason"] or row["state"], counted(row["attempts"], "attempt"), f"{where}  ({cause_of(row)})"


def _request(row: dict[str, Any]) -> tuple[str, ...]:
    unanswered = f"  (no answer; {row['error']})" if row["status"] is None else ""
    return f"{row['time']:%Y-%m-%d %H:%M:%S}", str(row["status"] or "-"), row["url"] + unanswered
