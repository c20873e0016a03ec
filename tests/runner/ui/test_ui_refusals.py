import socket

import pytest

from crawl_pipeline.cli.ui import ui
from crawl_pipeline.errors import BadInput
from crawl_pipeline.runner.instance import instance_folder, only_daemon
from tests.services import free_ports


def test_a_port_that_is_taken(study):
    with socket.create_server(("127.0.0.1", 0)) as other, pytest.raises(BadInput, match="is taken by another program"):
        ui([study(["a.test"]).file], other.getsockname()[1])


def test_studies_in_different_folders(study):
    with pytest.raises(BadInput, match="in different folders"):
        ui([study(["a.test"]).file, study(["a.test"], name="other").file], *free_ports(1))


def test_a_missing_file_and_an_empty_folder(tmp_path):
    for place in (tmp_path / "missing.yaml", tmp_path):
        with pytest.raises(BadInput, match="There is no study file"):
            ui([place], *free_ports(1))


def test_a_second_daemon_on_one_instance(study):
    trial = study(["a.test"])
    with only_daemon(instance_folder(trial.folder / ".crawl-pipeline")), pytest.raises(BadInput, match="already"):
        ui([trial.file], *free_ports(1))
