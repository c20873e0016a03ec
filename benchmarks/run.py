"""The benchmarks of docs/performance.md. Run them with `make bench`, or some with `make bench ARGS="top_list site"`."""

import argparse
import tempfile
from pathlib import Path

from measuring import Options
from web import serve
from works import WORKS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", metavar="WORK", help=f"any of: {', '.join(WORKS)}")
    parser.add_argument("--scale", type=float, default=1.0, help="a fraction of the full size, for a quick look")
    parser.add_argument("--no-peers", action="store_true", help="do not run Scrapy, wget or the bare fetcher")
    arguments = parser.parse_args()
    options = Options(arguments.scale, peers=not arguments.no_peers)
    if unknown := set(arguments.works) - set(WORKS):
        parser.error(f"there is no benchmark named {unknown.pop()}")
    with tempfile.TemporaryDirectory(prefix="bench-") as folder, serve(Path(folder)) as web:
        for name in arguments.works or WORKS:
            print(name, flush=True)
            web.start()
            for line in WORKS[name](web, options):
                print(f"  {line}", flush=True)


if __name__ == "__main__":
    main()
