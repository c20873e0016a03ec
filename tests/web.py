"""The practice web's server, with what only tests ask of it."""

import itertools

from crawl_pipeline.demo import web


class Web(web.Web):
    def paths(self, host):
        """Returns what was asked of a host, in order, without /robots.txt."""
        return [hit.path for hit in self.hits if hit.host == host and hit.path != "/robots.txt"]

    def gaps(self, *hosts):
        """Returns the seconds from each answer by these hosts to the next request: negative if they overlapped."""
        hits = [hit for hit in self.hits if hit.host in hosts]
        return [later.at - earlier.ended for earlier, later in itertools.pairwise(hits)]


def then_close(data):
    return lambda hit: hit.send(data)
