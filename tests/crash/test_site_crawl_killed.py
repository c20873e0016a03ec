"""A site crawl that is killed at random moments ends with the same pages as one that is left alone."""

import itertools
import random
import shutil
import signal

from crawl_pipeline.crawl.explore.discoveries import Finds
from crawl_pipeline.crawl.visit import Visit
from crawl_pipeline.demo.answers import page, redirect, reply, robots, slowly
from crawl_pipeline.storage.ledger.changes import Kind
from crawl_pipeline.storage.ledger.journal import Journal, Segment
from tests.crash import victim
from tests.crash.scene import essence

HOME = "http://a.test/"
SETTINGS = {"mode": "site", "extract": False, "limits": {"pages_per_site": 60, "queue_per_site": 70}}


def build_site(web):
    def article(hit):
        number = int(hit.path.rpartition("/")[2])
        return page(f"Article {number}", "/", f"/{number}.pdf", *(f"/article/{2 * number + n}" for n in (1, 2)))

    routes = {
        "/robots.txt": robots(f"Sitemap: {HOME}index.xml\nUser-agent: *\nDisallow: /private"),
        "/index.xml": reply(f"<sitemapindex><sitemap><loc>{HOME}orphans.txt</loc></sitemap></sitemapindex>"),
        "/orphans.txt": robots("\n".join(f"{HOME}article/{n}" for n in range(1000, 1020))),
        "/sitemap.xml": reply(status=404),
        "/": page("home", "/article/0", "/moved", "/private", "/x/y/x/y/x/y/"),
        "/moved": redirect("/article/500"),
    }
    web.site("a.test", routes | {"*": slowly(0.01, article)})


def die_at(context, moment, in_sitemap):
    victim.hurry()
    moments = itertools.count()

    def step(*_):
        if next(moments) == moment:
            victim.die()

    if in_sitemap:
        victim.around(Finds, "add", lambda _, leads, found: leads.pending.kind == Kind.SITEMAP and step())
    else:
        for owner, name in ((Visit, "add"), (Finds, "add"), (Segment, "sync"), (Journal, "commit")):
            victim.around(owner, name, step)


def pages_of(wave):
    ways = sorted(wave.table("outcomes").select("url", "depth", "referrer", "detail").rows())
    return essence(wave), ways, wave.table("sites").drop("seconds").rows()


def test_the_same_pages_after_kills_in_sitemaps_and_elsewhere(web, study):
    build_site(web)
    undisturbed = study([HOME], **SETTINGS).crawl()
    assert undisturbed.reasons().keys() == {"ok", "file", "trap", "robots_denied", "over_budget"}
    assert undisturbed.table("sites")["past_queue_limit"].item() > 0

    trial, dice = study([HOME], **SETTINGS), random.Random(7)
    for kill in range(7):
        in_sitemap = kill < 2
        moment = dice.randrange(4, 36) if in_sitemap else dice.randrange(20, 60)
        assert victim.run(trial, die_at, moment, in_sitemap) == -signal.SIGKILL
        if kill in (1, 5):  # the ledger has to be rebuilt from the sealed segments
            shutil.rmtree(trial.context().machine.folder("w1", "shard-0") / "journal")
    victim.carry(trial.context())
    assert pages_of(trial.wave()) == pages_of(undisturbed)
