"""A real MediaWiki, whose tool pages outnumber its articles many times."""

import os
import random
import socket
import subprocess
from pathlib import Path

import pytest

from tests.services import free_ports, lacking, require, serving

pytestmark = pytest.mark.services

MEDIAWIKI = Path("/usr/share/mediawiki")
WORDS = [a + b + c for a in "bdfgklmnprst" for b in "aeiou" for c in ("ll", "nt", "rk", "sp", "ve")]
TITLES = [*(word.capitalize() for word in random.Random(1).sample(WORDS, 58)), "Node.js", "Style.css"]

# PHP's own server, with the short URLs that a web server's rules would give.
ROUTER = """<?php
if (!str_starts_with($_SERVER['REQUEST_URI'], '/wiki/')) return false;
$_SERVER['SCRIPT_NAME'] = '/index.php';
require $_SERVER['DOCUMENT_ROOT'] . '/index.php';
"""


def article(number):
    """Links to the next two articles and to one at random, so that most lie many links from the main page."""
    chance = random.Random(number)
    links = [*TITLES[number + 1 : number + 3], chance.choice(TITLES[: number + 1]), f"Missing {number}"]
    sections = (f"== {word} ==\n{' '.join(chance.choices(WORDS, k=50))}.\n" for word in chance.sample(WORDS, 2))
    return "".join(sections) + " ".join(f"[[{title}]]" for title in links)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    php, folder = require("php"), tmp_path_factory.mktemp("mediawiki")
    if not MEDIAWIKI.is_dir():
        lacking("Debian's mediawiki and php-sqlite3 are not installed")
    env = os.environ | {"MW_CONFIG_FILE": str(folder / "LocalSettings.php")}

    def maintain(script, *arguments):
        subprocess.run([php, MEDIAWIKI / "maintenance" / script, *arguments], cwd=folder, env=env, check=True)

    options = ["--dbtype=sqlite", f"--dbpath={folder}/data", f"--confpath={folder}", "--scriptpath=", "--skins=Vector"]
    maintain("install.php", *options, "--server=http://127.0.0.1", "--pass=only-for-this-test", "Trial", "Admin")
    with (folder / "LocalSettings.php").open("a") as settings:
        settings.write(f"$wgPingback = false; $wgJobRunRate = 0; $wgCacheDirectory = '{folder}/cache';\n")
        settings.write("$wgParserCacheType = CACHE_NONE;\n")  # or links to what was imported later stay red
        settings.write("if (getenv('PORT')) { $wgServer .= ':' . getenv('PORT'); $wgArticlePath = getenv('PATHS'); }\n")
    texts = {title: article(number) for number, title in enumerate(TITLES)} | {"Main Page": f"See [[{TITLES[0]}]]."}
    for title, text in texts.items():
        (folder / f"{title}.txt").write_text(text)
    maintain("importTextFiles.php", "--overwrite", *(f"{title}.txt" for title in texts))
    (folder / "router.php").write_text(ROUTER)
    return folder, env


@pytest.mark.parametrize("paths", ["/wiki/$1", "/index.php?title=$1"])
def test_a_budget_of_twice_its_articles_gets_them_all(installed, study, paths):
    (folder, env), (port,) = installed, free_ports(1)
    command = [require("php"), "-d", "opcache.enable_cli=1", "-S", f"127.0.0.1:{port}", "-t", MEDIAWIKI, "router.php"]
    env = env | {"PORT": str(port), "PATHS": paths}
    with serving(command, folder, lambda: socket.create_connection(("127.0.0.1", port)).close(), env=env):
        home = f"http://127.0.0.1:{port}"
        wave = study([home], mode="site", limits={"pages_per_site": 2 * len(TITLES), "depth": 0}).crawl()
    assert {home + paths.replace("$1", title) for title in TITLES} <= set(wave.table("pages")["url"])
    assert wave.problems() == []
