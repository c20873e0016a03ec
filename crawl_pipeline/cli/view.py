"""The `view` command, and what `ui` shares with it."""

import errno
import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from crawl_pipeline.cli.terminal import show
from crawl_pipeline.errors import BadInput
from crawl_pipeline.monitor.links import VIEWER_PORT, chosen_address

HOST = "127.0.0.1"

StudyPlaces = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="[STUDY]...",
        help="Study files, or a folder of them. Default: those here or in ./studies, or else the demo.",
    ),
]


def view(
    studies: StudyPlaces = None,
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="The port.")] = VIEWER_PORT,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="The address to bind. The viewer has no login, so keep it private.")
    ] = HOST,
) -> None:
    """Serve read-only pages of the studies' waves, sites, captures and changes."""
    from crawl_pipeline.viewer.server import viewer_server
    from crawl_pipeline.viewer.studies import read_studies

    places = find_places(studies)
    usable, problems = read_studies(places)
    if not usable:
        raise BadInput("\n".join(problems))
    with listen(host, port, "--port") as listener:
        address = chosen_address() or own_address(listener)
        show(f"The viewer is at {address}")
        with suppress(KeyboardInterrupt):
            viewer_server(places, address).run([listener])


def find_places(studies: list[Path] | None) -> list[Path]:
    """Returns the study files and folders to show, of which at least one has a study."""
    from crawl_pipeline.study.discovery import study_files, study_places

    places = [place.absolute() for place in studies or study_places(os.environ, Path.cwd())]
    for place in places:
        if not place.exists():
            raise BadInput(f"There is no study file or folder {place}. `init` writes a study file.")
    if not study_files(places):
        raise BadInput(f"There is no study file in {', '.join(map(str, places))}. `init` writes one.")
    return places


def listen(host: str, port: int, option: str) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:  # the second is for a name that cannot be encoded
        causes = {errno.EADDRINUSE: "is taken by another program", errno.EACCES: "cannot be used by this user"}
        if cause := causes.get(getattr(error, "errno", 0)):
            raise BadInput(f"Port {port} on {host} {cause}. Choose another with {option}.") from None
        raise BadInput(f"{host[:100]!r} is not an address of this machine.") from None


def own_address(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    host = {"0.0.0.0": HOST, "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
