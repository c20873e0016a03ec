from typing import get_args

import pytest

from crawl_pipeline.policy.media import kind_of_type, kind_of_url
from crawl_pipeline.policy.urls import parse
from crawl_pipeline.study.following import FileKind

FILES = [
    ("/Report.PDF?download=1", "Application/PDF; x=y", "pdf"),
    ("/a.docx;v=1", "application/vnd.openxmlformats-officedocument.wordprocessingml.document", "document"),
    ("/a.epub", "application/epub+zip", "document"),
    ("/a.xlsx", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet", "data"),
    ("/a.svg", "image/svg+xml", "image"),
    ("/a.mp3", "audio/mpeg", "audio"),
    ("/a.webm", "video/webm", "video"),
    ("/a.swf", "application/x-shockwave-flash", "video"),
    ("/a.tar.gz", "application/gzip", "archive"),
    ("/a.js", "text/javascript", "code"),
    ("/a.woff2", "application/font-woff2", "font"),
    ("/a.exe", "application/octet-stream", "other"),
]
PAGES = [
    ("/", None, None),
    ("/pdf", "text/html", None),
    ("/a.pdf/view", "text/plain", None),
    ("/get.php?file=a.pdf", "application/rss+xml", None),
    ("/v1.2", "nonsense", None),
]


@pytest.mark.parametrize(("target", "content_type", "kind"), FILES + PAGES)
def test_kinds(target, content_type, kind):
    assert kind_of_url(parse(f"http://a.zip{target}")) == kind_of_type(content_type) == kind


def test_the_list_of_kinds_is_complete():
    assert set(get_args(FileKind)) == {kind for _, _, kind in FILES}
