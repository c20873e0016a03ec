"""The practice web's server, with what only tests ask of it."""

import itertools

from dnslib import CNAME, QTYPE, RR, DNSRecord

from crawl_pipeline.demo import web


class Web(web.Web):
    def paths(self, host):
        """Returns what was asked of a host, in order, without /robots.txt."""
        return [hit.path for hit in self.hits if hit.host == host and hit.path != "/robots.txt"]

    def alias(self, host, target):
        """Has the name server answer for a host with a CNAME, and then with whatever it says of the target."""
        answer = self._names._answer

        def through_alias(query, name, code):
            if name != host or code:
                return answer(query, name, code)
            rest = self._names._answer(DNSRecord.question(target, QTYPE[query.q.qtype]), target.lower(), None)
            response = query.reply()
            response.header.rcode = rest.header.rcode
            response.add_answer(RR(host, QTYPE.CNAME, rdata=CNAME(target), ttl=3600), *rest.rr)
            return response

        self._names._answer = through_alias

    def gaps(self, *hosts):
        """Returns the seconds from each answer by these hosts to the next request: negative if they overlapped."""
        hits = [hit for hit in self.hits if hit.host in hosts]
        return [later.at - earlier.ended for earlier, later in itertools.pairwise(hits)]


def then_close(data):
    return lambda hit: hit.send(data)
