"""The `plan` command."""

import os
import textwrap
from typing import TYPE_CHECKING, Annotated

import typer

from crawl_pipeline.cli.arguments import StudyFile, open_study
from crawl_pipeline.cli.terminal import columns, show
from crawl_pipeline.errors import BadInput
from crawl_pipeline.monitor.amounts import about_number, about_size, about_time

if TYPE_CHECKING:
    from crawl_pipeline.monitor.estimate.wave import Estimate

#: About what a worker needs. `run` starts one beyond the usual number only if there is room for it to double.
_WORKER_BYTES = 200_000_000


def plan(
    study: StudyFile,
    workers: Annotated[
        int | None, typer.Option(min=1, max=1024, metavar="N", help="Processes on each machine. Default: as for run.")
    ] = None,
    machines: Annotated[int | None, typer.Option(min=1, max=4096, metavar="N", help="Machines. Default: 1.")] = None,
    rate: Annotated[
        float | None, typer.Option(metavar="N", help="URLs per machine-hour, retries included, if you know it.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Estimate a wave's time, disk and cost. No site is asked for anything."""
    if rate is not None and not 0.001 <= rate <= 1e12:
        raise BadInput(f"--rate is URLs per machine-hour, from 0.001 to 1e12; got {rate:g}.")
    context = open_study(study)

    import json

    import msgspec

    from crawl_pipeline.monitor.estimate.duration import Fleet
    from crawl_pipeline.monitor.estimate.wave import estimate_wave
    from crawl_pipeline.runner.capacity import capacity_now

    capacity, cores = capacity_now(workers), os.cpu_count() or 1
    waiting = max(min(capacity.most, capacity.free_memory // (2 * _WORKER_BYTES)) - capacity.working, 0)
    chosen = frozenset(name for name, value in (("workers", workers), ("machines", machines)) if value)
    fleet = Fleet(machines or 1, capacity.working, cores, rate, chosen, waiting)
    found = estimate_wave(context.study, context.store, fleet)
    show(json.dumps(msgspec.to_builtins(found)) if as_json else plan_text(found))


def plan_text(found: "Estimate") -> str:
    assumed = [
        (f"  {each.name.replace('_', ' ')}", _figure(each.value), each.unit, each.source) for each in found.assumptions
    ]
    parts = [
        f"{found.study}: about {found.urls:,} URLs, from {found.seeds:,} seeds on {found.hosts:,} hosts",
        columns(_summary(found), "<<"),
        columns([("Cost", "", "", "price", found.currency), *_bill(found)], "<><>>"),
        columns([("Assumptions", "", "", "from"), *assumed], "<><<"),
        *(textwrap.fill(f"Warning: {warning}", 100, break_on_hyphens=False) for warning in found.warnings),
    ]
    return "\n\n".join(parts)


def _summary(found: "Estimate") -> list[tuple[str, ...]]:
    def time(hours: float) -> str:
        return about_time(hours * 3600)

    host = found.busiest
    busiest = f"; the busiest is {host['name']}, with {host['urls']:,} URLs" if host and host["urls"] > 1 else ""
    free = "" if found.free_bytes is None else f"; {about_size(found.free_bytes)} are free"
    return [
        ("Time", time(found.hours)),
        ("  first pass", f"{time(max(found.capacity_hours, found.politeness_hours))}, bound by {found.bound_by}"),
        ("    capacity", time(found.capacity_hours)),
        ("    politeness", time(found.politeness_hours) + busiest),
        ("  its tail", time(found.tail_hours)),
        ("  retry passes", time(found.retry_hours)),
        ("  between passes", time(found.retry_wait_hours)),
        ("  start and finish", time(found.overhead_hours)),
        ("Machine-hours", about_number(found.machine_hours)),
        ("Disk", f"{about_size(found.stored_bytes)}, and {about_size(found.peak_bytes)} at the peak{free}"),
    ]


def _bill(found: "Estimate") -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    for line in (line for line in found.bill if line["quantity"]):
        priced = (
            (f"no {line['setting']}", "") if line["price"] is None else (f"{line['price']:g}", _money(line["amount"]))
        )
        rows.append((f"  {line['item']}", _figure(line["quantity"]), line["unit"], *priced))
    if found.cost is not None:
        rows.append(("  total", "", "", "of what has a price" if found.missing_prices else "", _money(found.cost)))
    return rows


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 0.001 or not value else "<0.001"


def _money(amount: float) -> str:
    return f"{amount:,.2f}"
