"""Serving the Dagster UI, with its daemon and the viewer."""

import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from crawl_pipeline.cli.terminal import say, show
from crawl_pipeline.cli.view import HOST, StudyPlaces, find_places, listen, own_address
from crawl_pipeline.errors import BadInput
from crawl_pipeline.monitor.links import VIEWER_PORT, VIEWER_VARIABLE, chosen_address


def ui(
    studies: StudyPlaces = None,
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="N", help=f"The port on {HOST}.")] = 3000,
    viewer_port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, metavar="N", help=f"The viewer's. Default: {VIEWER_PORT}, or else a free one."),
    ] = None,
) -> None:
    """Serve the Dagster UI and the viewer, and run Dagster's daemon, on the instance that `run` records in."""
    from crawl_pipeline.study.discovery import STUDIES_VARIABLE

    if viewer_port == port:
        raise BadInput("--port and --viewer-port must differ.")
    with listen(HOST, port, "--port"):  # held, so that the viewer cannot take it
        listener = _viewer_listener(viewer_port)
    with listener:
        places, viewer = find_places(studies), chosen_address() or own_address(listener)
        states = [folder / ".crawl-pipeline" for folder in _folders_of(places)]
        _name_studies(places)

        from crawl_pipeline.runner.instance import instance_folder, only_daemon, renew_queue
        from crawl_pipeline.runner.services import serve
        from crawl_pipeline.viewer.server import serving_beside, viewer_server

        served = "" if viewer == own_address(listener) else f", served from {own_address(listener)}"
        instance = instance_folder(states[0])
        with only_daemon(instance), serving_beside(viewer_server(places, viewer), listener):
            renew_queue(instance)
            serve(
                instance,
                (HOST, port),
                {STUDIES_VARIABLE: os.pathsep.join(map(str, places)), VIEWER_VARIABLE: viewer},
                states,
                on_ready=lambda: show(f"The Dagster UI is at http://{HOST}:{port}\nThe viewer is at {viewer}{served}"),
                on_stop=lambda: say("Stopping. Waves resume with the next `ui`. Press Ctrl-C again to stop at once."),
            )


def _viewer_listener(port: int | None) -> socket.socket:
    if port:
        return listen(HOST, port, "--viewer-port")
    with suppress(BadInput):
        return listen(HOST, VIEWER_PORT, "--viewer-port")
    return listen(HOST, 0, "--viewer-port")


def _folders_of(places: list[Path]) -> list[Path]:
    from crawl_pipeline.study.discovery import study_files

    for place in places:
        if os.pathsep in str(place):
            raise BadInput(f"Dagster cannot be given {place}, because it has a {os.pathsep!r} in its path.")
    folders = list(dict.fromkeys(file.parent for file in study_files(places)))
    if len(folders) > 1 and not os.environ.get("DAGSTER_HOME"):
        raise BadInput(
            f"The studies are in different folders ({', '.join(map(str, folders))}), and each folder has a Dagster "
            "instance of its own. Name the studies of one folder, or set DAGSTER_HOME for both `ui` and `run`."
        )
    return folders


def _name_studies(places: list[Path]) -> None:
    """Says which jobs start each study. One that cannot be used is only named, since the UI shows its error."""
    from crawl_pipeline.assets.names import Names
    from crawl_pipeline.study import load_study
    from crawl_pipeline.study.discovery import study_files

    for file in study_files(places):
        try:
            names = Names(study := load_study(file))
        except BadInput as error:
            say(f"Warning: {error}")
        else:
            say(f"Study {study.name}: {file}")
            say(f"  The job {names.start_job} starts a wave, and {names.pilot_job} a pilot.")
