"""The ways a command can fail that are not bugs. Each message is written for the user, and names the fix."""


class CrawlPipelineError(Exception):
    """Base of the errors that are shown without a traceback."""

    exit_status = 1


class BadInput(CrawlPipelineError):
    """A study, seed list or argument cannot be used. Nothing was fetched."""

    exit_status = 2


class OwnFault(CrawlPipelineError):
    """Our machine, store or proxy failed. Work stops, and no site is blamed."""


class Busy(CrawlPipelineError):
    """Another live worker owns this part of the wave."""


class NotReady(CrawlPipelineError):
    """A stage was started before the ones that it follows."""


class Interrupted(CrawlPipelineError):
    """The work was asked to stop, and has committed what it had."""

    exit_status = 130


class NotDue(CrawlPipelineError):
    """The next retry pass is too far away to wait for. This is no failure: the planner starts the stage again."""
