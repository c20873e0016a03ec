"""What docs/architecture.md says of the source is checked against the source."""

import ast
import graphlib
import re
import subprocess
import sys
from collections import Counter
from importlib import import_module

import dagster as dg
import grimp
import pytest
from dagster._annotations import is_public
from dagster._core.definitions.data_version import DATA_VERSION_TAG
from dagster._core.execution.backfill import BulkActionStatus, PartitionBackfill
from dagster._core.storage import tags

from crawl_pipeline.assets.names import Tag
from tests.trial import CHECKOUT

SOURCE = CHECKOUT / "crawl_pipeline"
FILES = sorted(SOURCE.rglob("*.py"))
PAGE = (CHECKOUT / "docs/architecture.md").read_text()
PRIVATE = PAGE.partition("## Private names")[2].partition("\n## ")[0]
OWNERS = vars(dg) | {"PartitionBackfill": PartitionBackfill, "BulkActionStatus": BulkActionStatus}


def test_no_files_import_each_other():
    graph = grimp.build_graph("crawl_pipeline", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(FILES)


def test_the_viewer_loads_without_dagster():
    code = "import sys, crawl_pipeline.viewer.server; sys.exit('dagster' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=CHECKOUT).returncode == 0


def test_no_type_name_is_defined_twice():
    classes = (node.name for file in FILES for node in ast.parse(file.read_text()).body if type(node) is ast.ClassDef)
    assert [name for name, count in Counter(classes).items() if count > 1] == []


def test_only_the_ledger_has_sql_on_its_urls():
    users = {file.parent for file in FILES if re.search(r"\b(FROM|INTO|UPDATE|ON) urls\b", file.read_text())}
    assert users == {SOURCE / "storage/ledger"}


def test_the_files_and_functions_that_the_page_names_exist():
    mentions = re.findall(r"`([\w/]+\.py)`(?: \(`([\w.]+)`\))?", PAGE)
    assert len(mentions) > 30
    for path, name in mentions:
        text = ((CHECKOUT if path.startswith(("tests/", "docs/")) else SOURCE) / path).read_text()
        for part in filter(None, name.split(".")):
            assert re.search(rf"(def|class) {part}\b|^{part}\b", text, re.M), f"{path} has no {name}"


@pytest.mark.parametrize(("owner", "name"), re.findall(r"`([A-Z]\w+)\.(\w+)`", PRIVATE))
def test_a_private_name_of_dagster_is_still_there(owner, name):
    found = getattr(OWNERS[owner], name)
    assert not isinstance(found, BulkActionStatus) or found.value == name


def test_dagsters_tags_and_its_log_manager_are_still_there():
    ours = Tag.PARTITION, Tag.BACKFILL, Tag.SENSOR
    assert ours == (tags.PARTITION_NAME_TAG, tags.BACKFILL_ID_TAG, tags.SENSOR_NAME_TAG)
    assert Tag.DATA_VERSION == DATA_VERSION_TAG
    assert import_module("dagster._core.storage.noop_compute_log_manager").NoOpComputeLogManager


def test_every_private_name_of_dagster_that_we_use_is_listed():
    source = "".join(file.read_text() for file in FILES)
    used = set(re.findall(r"(?:instance|DagsterInstance)\.(\w+)", source)) & set(dir(dg.DagsterInstance))
    private = [f"DagsterInstance.{name}" for name in used if not is_public(getattr(dg.DagsterInstance, name))]
    assert [name for name in (*private, *re.findall(r"dagster\._[\w.]+", source)) if f"`{name}`" not in PRIVATE] == []
