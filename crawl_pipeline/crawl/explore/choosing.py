"""Which explorers a study needs, and in what order."""

from crawl_pipeline.crawl.door import Door
from crawl_pipeline.crawl.explore.explorer import Explorer
from crawl_pipeline.crawl.explore.extracting import Extracting
from crawl_pipeline.crawl.explore.feeds import Feeds
from crawl_pipeline.crawl.explore.files import Files
from crawl_pipeline.crawl.explore.following import Following
from crawl_pipeline.crawl.explore.freshness import Freshness
from crawl_pipeline.crawl.explore.handover import Handover
from crawl_pipeline.crawl.explore.paths import Paths
from crawl_pipeline.crawl.explore.requisites import Requisites
from crawl_pipeline.crawl.explore.scopes import Scopes
from crawl_pipeline.crawl.explore.seen import Seen
from crawl_pipeline.crawl.explore.site import Site
from crawl_pipeline.crawl.explore.traps import Traps
from crawl_pipeline.crawl.history import History
from crawl_pipeline.storage.journal import Journal
from crawl_pipeline.study import Study


def explorers_for(
    study: Study, journal: Journal, seen: Seen, door: Door, history: History, round: int, renderer: Explorer | None
) -> list[Explorer]:
    """A plain list has none, and pays for none."""
    ledger = journal.ledger
    scopes = Scopes(ledger, study) if study.mode != "list" or study.requisites else None
    following: Following | None = None
    if scopes and study.mode == "site":
        following = Site(study, scopes, seen, round, door, Traps(ledger))
    elif scopes and study.mode == "feed":
        following = Feeds(study, scopes, seen, round, history)
    wanted = (
        Freshness(history, following) if study.freshness.budget else None,  # first: what is not due costs no budget
        Files(study) if following or study.files.fetch else None,
        renderer,  # before all who read the page's links
        Paths(study.paths, door, seen, round) if study.paths else None,
        # Before the links, since an image that a page both shows and links to is a requisite.
        Requisites(scopes, seen, round, follows_links=study.mode == "site") if scopes and study.requisites else None,
        following,
        Extracting(Handover(journal.folder.parent)) if following and study.extract else None,
    )
    return [explorer for explorer in wanted if explorer]
