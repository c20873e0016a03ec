"""The demo's analysis: a function from a capture to a row. Edit it, then give `crawl-pipeline analyse study.yaml`."""

from typing import Any


def practices(capture: Any) -> dict[str, object]:
    return {
        "https": capture.final_url.startswith("https:"),
        "compressed": "Content-Encoding" in capture.headers,
        "paragraphs": capture.text.count("<p>"),
    }
