"""Running a command in this process, and answers that the tests of comparing and exporting share."""

import gzip
from typing import NamedTuple

from typer.testing import CliRunner

from crawl_pipeline.cli import app
from crawl_pipeline.demo.answers import reply
from crawl_pipeline.errors import CrawlPipelineError


class Ended(NamedTuple):
    status: int
    out: str
    err: str


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)))
    if isinstance(error := result.exception, CrawlPipelineError):
        return Ended(error.exit_status, result.stdout, str(error))
    if error and not isinstance(error, SystemExit):
        raise error
    return Ended(result.exit_code, result.stdout_bytes.decode(), result.stderr)


def output(*arguments):
    ended = command(*arguments)
    assert ended.status == 0, ended.err
    return ended.out


def gzipped(body, mtime=0, **headers):
    return reply(gzip.compress(body.encode(), mtime=mtime), content_encoding="gzip", **headers)


def chunked(body, headers=""):
    chunks = (body[start : start + 20] for start in range(0, len(body) + 20, 20))
    head = f"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nTransfer-Encoding: chunked\r\n{headers}\r\n"
    return head.encode() + b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in chunks)


def tagged(body, **headers):
    """Answers a conditional request with 304."""

    def answer(hit):
        if hit.headers.get("if-none-match") == '"v1"':
            return b"HTTP/1.1 304 Not Modified\r\nX-Checked: again\r\n\r\n"
        return reply(body, etag='"v1"', **headers)

    return answer
