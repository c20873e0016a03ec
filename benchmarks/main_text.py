"""How well and how quickly main text is found: `python benchmarks/main_text.py FOLDER`.

FOLDER is a copy of github.com/scrapinghub/article-extraction-benchmark, or any other with `html/NAME.html.gz` in UTF-8
and a `ground-truth.json` that gives each NAME its `articleBody`. The measure is that benchmark's: a text is a bag of
four-word sequences, and precision and recall are averaged over the pages.

Our times include parsing, the language and the metadata. The libraries are also run alone, for their text only.
"""

import gzip
import json
import re
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from statistics import harmonic_mean, mean

import psutil
import trafilatura
from resiliparse.extract.html2text import extract_plain_text

sys.path.insert(0, str(Path(__file__).parent.parent))

from crawl_pipeline.parse.html import parse_html
from crawl_pipeline.parse.text import read_page
from crawl_pipeline.study.settings import TextMethod

Extractor = Callable[[bytes], str]


def ours(method: TextMethod) -> Extractor:
    return lambda body: read_page(parse_html(body, "text/html; charset=utf-8", "http://a.test/"), method).text


EXTRACTORS: dict[str, Extractor] = {
    "text: precise": ours("precise"),
    "trafilatura alone": lambda body: trafilatura.extract(body.decode(), fast=True, include_comments=False) or "",
    "text: fast": ours("fast"),
    "resiliparse alone": lambda body: extract_plain_text(body.decode(), main_content=True, comments=False),
}


def sequences(text: str) -> Counter[tuple[str, ...]]:
    words = re.findall(r"\w+", text)
    return Counter(tuple(words[start : start + 4]) for start in range(max(len(words) - 3, 1)) if words)


def share_found(texts: list[str], others: list[str]) -> float:
    """Returns the mean share of a text that its counterpart has too. Empty texts have no share."""
    pairs = zip(map(sequences, texts), map(sequences, others), strict=True)
    return mean((own & other).total() / own.total() for own, other in pairs if own)


def cpu_seconds() -> float:
    """Counts the child in which trafilatura runs too."""
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


def main(folder: Path) -> None:
    labels = json.loads((folder / "ground-truth.json").read_bytes())
    bodies = [gzip.decompress((folder / "html" / f"{name}.html.gz").read_bytes()) for name in labels]
    articles = [label.get("articleBody", "") for label in labels.values()]
    print(f"{f'{len(bodies)} pages':<18} precision  recall     F1  CPU a page")
    for name, extract in EXTRACTORS.items():
        for body in bodies[:5]:  # Starting a process and importing are paid once.
            extract(body)
        started = cpu_seconds()
        texts = [extract(body) for body in bodies]
        spent = (cpu_seconds() - started) / len(bodies)
        scores = share_found(texts, articles), share_found(articles, texts)
        print(f"{name:<18} {scores[0]:9.3f} {scores[1]:7.3f} {harmonic_mean(scores):6.3f} {1000 * spent:8.1f} ms")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
