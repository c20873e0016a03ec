"""Serving the Dagster UI, with its daemon."""

import errno
import os
import socket
from pathlib import Path
from typing import Annotated

import typer

from crawl_pipeline.cli.terminal import say, show
from crawl_pipeline.errors import BadInput

HOST = "127.0.0.1"


def ui(
    studies: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[STUDY]...",
            help="Study files, or a folder of them. Default: those here or in ./studies, or else the demo.",
        ),
    ] = None,
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="N", help=f"The port on {HOST}.")] = 3000,
) -> None:
    """Serve the Dagster UI and run its daemon, on the instance that `run` records in."""
    from crawl_pipeline.study.discovery import STUDIES_VARIABLE, study_places

    _check_port(port)
    places = [place.absolute() for place in studies or study_places(os.environ, Path.cwd())]
    states = [folder / ".crawl-pipeline" for folder in _folders_of(places)]

    from crawl_pipeline.runner.instance import instance_folder, only_daemon, renew_queue
    from crawl_pipeline.runner.services import serve

    instance = instance_folder(states[0])
    with only_daemon(instance):
        renew_queue(instance)
        serve(
            instance,
            (HOST, port),
            {STUDIES_VARIABLE: os.pathsep.join(map(str, places))},
            states,
            on_ready=lambda: show(f"The Dagster UI is at http://{HOST}:{port}"),
            on_stop=lambda: say("Stopping. Waves resume with the next `ui`. Press Ctrl-C again to stop at once."),
        )


def _check_port(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        cause = "is taken by another program" if error.errno == errno.EADDRINUSE else "cannot be used by this user"
        raise BadInput(f"Port {port} on {HOST} {cause}. Choose another with --port.") from None


def _folders_of(places: list[Path]) -> list[Path]:
    """Returns the studies' folders. A study that cannot be used is only named, since the UI shows its error."""
    from crawl_pipeline.study import load_study
    from crawl_pipeline.study.discovery import study_files

    for place in places:
        if not place.exists():
            raise BadInput(f"There is no study file or folder {place}. `init` writes a study file.")
        if os.pathsep in str(place):
            raise BadInput(f"Dagster cannot be given {place}, because it has a {os.pathsep!r} in its path.")
    if not (files := study_files(places)):
        raise BadInput(f"There is no study file in {', '.join(map(str, places))}. `init` writes one.")
    folders = list(dict.fromkeys(file.parent for file in files))
    if len(folders) > 1 and not os.environ.get("DAGSTER_HOME"):
        raise BadInput(
            f"The studies are in different folders ({', '.join(map(str, folders))}), and each folder has a Dagster "
            "instance of its own. Name the studies of one folder, or set DAGSTER_HOME for both `ui` and `run`."
        )
    for file in files:
        try:
            say(f"Study {load_study(file).name}: {file}")
        except BadInput as error:
            say(f"Warning: {error}")
    return folders
