"""Which explorers a study needs, and in what order."""

from crawl_pipeline.crawl.door import Door
from crawl_pipeline.crawl.explore.discoveries import Seen
from crawl_pipeline.crawl.explore.explorer import Explorer
from crawl_pipeline.crawl.explore.feeds import FeedExplorer
from crawl_pipeline.crawl.explore.files import FileExplorer
from crawl_pipeline.crawl.explore.following import FollowingExplorer, FreshnessExplorer, TextExplorer
from crawl_pipeline.crawl.explore.paths import PathExplorer
from crawl_pipeline.crawl.explore.requisites import RequisiteExplorer
from crawl_pipeline.crawl.explore.scopes import Scopes
from crawl_pipeline.crawl.explore.site import SiteExplorer, Traps
from crawl_pipeline.crawl.history import History
from crawl_pipeline.storage.ledger.journal import Journal
from crawl_pipeline.storage.parse_cache import ParseCache
from crawl_pipeline.study import StudySettings


def explorers_for(
    study: StudySettings,
    journal: Journal,
    seen: Seen,
    door: Door,
    history: History,
    round: int,
    renderer: Explorer | None,
) -> list[Explorer]:
    """A plain list has none, and pays for none."""
    ledger = journal.ledger
    scopes = Scopes(ledger, study) if study.mode != "list" or study.requisites else None
    following: FollowingExplorer | None = None
    if scopes and study.mode == "site":
        following = SiteExplorer(study, scopes, seen, round, door, Traps(ledger))
    elif scopes and study.mode == "feed":
        following = FeedExplorer(study, scopes, seen, round, history)
    wanted = (
        FreshnessExplorer(history, following)
        if study.freshness.budget
        else None,  # first: what is not due costs no budget
        FileExplorer(study) if following or study.files.fetch else None,
        renderer,  # before all who read the page's links
        PathExplorer(study.paths, door, seen, round) if study.paths else None,
        # Before the links, since an image that a page both shows and links to is a requisite.
        RequisiteExplorer(scopes, seen, round, follows_links=study.mode == "site")
        if scopes and study.requisites
        else None,
        following,
        TextExplorer(ParseCache(journal.folder.parent)) if following and study.extract else None,
    )
    return [explorer for explorer in wanted if explorer]
