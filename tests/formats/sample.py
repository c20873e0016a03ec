"""The study whose stored files stand for a format version: one finished wave, and one that was killed halfway.

`python -m tests.formats.sample FOLDER` stores it as this release does. Do that once for each new version, and never
replace the file of a version that has been released.
"""

import sys
import tarfile
from functools import partial
from pathlib import Path

from crawl_pipeline.demo.answers import hang, page, redirect, reply
from crawl_pipeline.storage.formats import FORMAT_VERSION
from tests.dataset.removal import studies
from tests.trial import Trial, kill, wait_until
from tests.web import Web

SEEDS = ["http://a.test/", "http://flaky.test/", "http://gone.test/", "not a url"]
SETTINGS = {"mode": "site", "revisit": True, "retry": {"attempts": 2}}
OUTCOMES = {
    "http://a.test/": "ok",
    "http://a.test/old": "ok",
    "http://a.test/last": "ok",
    "http://a.test/paper.pdf": "file",
    "http://flaky.test/": "http_503",
    "http://gone.test/": "nxdomain",
    "not a url": "invalid_url",
}


def populate(web, hanging=None):
    home = page("The first page", "/old", "/paper.pdf")
    routes = {"/": home, "/old": redirect("/new"), "/new": page("Moved here", "/last"), "/last": page("The last page")}
    web.site("a.test", routes | ({hanging: hang} if hanging else {}))
    web.site("flaky.test", {"/": reply(status=503)})


def store_revised(folder):
    """Since version 2: a pruned wave, one that took over its records, and a site that both have forgotten."""
    with Web() as web:
        trial = studies.crawled(partial(Trial, folder, web), web, ("w1", "w2"), analysed=True, shards=1)
        studies.prune(trial, "w1")
        studies.forget(trial, "owner.test")
    with _archive(f"version-{FORMAT_VERSION}-revised") as archive:
        archive.add(folder / "data", "data", filter=_anonymous)


def store_sample(folder):
    with Web() as web:
        populate(web)
        trial = Trial(folder, web, SEEDS, **SETTINGS)
        trial.crawl("finished")
        for path in ("/old", "/last"):  # the restart seals a segment, and the second kill leaves one unsealed
            populate(web, hanging=path)
            web.hits.clear()
            process = trial.start("run", "study.yaml", "--wave", "halfway")
            wait_until(lambda path=path: path in web.paths("a.test"))
            kill(process)

    with _archive(f"version-{FORMAT_VERSION}") as archive:
        archive.add(folder / "data", "data", filter=_anonymous)
        archive.add(trial.context().machine.folder("halfway", "shard-0") / "journal", "journal", filter=_anonymous)


def _archive(name):
    return tarfile.open(Path(__file__).with_name(f"{name}.tar.gz"), "w:gz", dereference=True)


def _anonymous(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return None if member.name.endswith("-shm") else member


if __name__ == "__main__":
    store_sample(Path(sys.argv[1]) / "sample")
    store_revised(Path(sys.argv[1]) / "revised")
