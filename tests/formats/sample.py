"""The study whose stored files stand for a format version: one finished wave, and one that was killed halfway.

`python -m tests.formats.sample FOLDER` stores it as this release does. Do that once for each new version, and never
replace the file of a version that has been released.
"""

import sys
import tarfile
from pathlib import Path

from crawl_pipeline.demo.answers import hang, page, redirect, reply
from crawl_pipeline.storage.formats import FORMAT_VERSION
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

    def anonymous(member):
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return None if member.name.endswith("-shm") else member

    with tarfile.open(
        Path(__file__).with_name(f"version-{FORMAT_VERSION}.tar.gz"), "w:gz", dereference=True
    ) as archive:
        archive.add(folder / "data", "data", filter=anonymous)
        archive.add(trial.context().machine.folder("halfway", "shard-0") / "journal", "journal", filter=anonymous)


if __name__ == "__main__":
    store_sample(Path(sys.argv[1]))
