"""What a study does with a page besides recording it."""

from crawl_pipeline.crawl.frontier import PendingUrl
from crawl_pipeline.crawl.visit import Visit
from crawl_pipeline.net.exchange import Request
from crawl_pipeline.policy.urls import Url
from crawl_pipeline.storage.ledger.changes import Change


class Explorer:
    """The loop calls these in order. Each does nothing unless a subclass says otherwise."""

    #: The most hosts that may be worked on at once. Most of them are resting, and cost only memory.
    most_lanes = 20_000

    async def screen(self, job: PendingUrl) -> list[Change] | None:
        """What to commit in place of an attempt, if the URL should not be attempted after all."""
        return None

    def prepare(self, request: Request, visit: Visit) -> None:
        """Adjust the request for one of the attempt's hops."""

    def check_redirect(self, target: Url, visit: Visit) -> None:
        """Raise `FetchError` if the attempt may not go there."""

    async def inspect(self, visit: Visit) -> None:
        """Look at a finished attempt, with further requests if need be. It may still be taken back."""

    def changes(self, visit: Visit, *, final: bool) -> list[Change]:
        """What to commit together with the attempt. `final` says that it is the URL's last."""
        return []

    def reorders(self, job: PendingUrl) -> bool:
        """Whether what this URL leads to may have to come before the rest of its host's queue."""
        return False

    async def close(self) -> None:
        """The round is over."""
