"""What can be checked of the container files without running a container."""

import json
import os
import re
import subprocess
from urllib.parse import urlsplit

import dagster as dg
import pytest
import yaml
from dagster_k8s.container_context import K8sContainerContext
from dagster_k8s.job import DagsterK8sJobConfig, UserDefinedDagsterK8sConfig, construct_dagster_k8s_job

from crawl_pipeline.study import load_study
from tests.services import require
from tests.trial import CHECKOUT

DEPLOY = CHECKOUT / "deploy"
SECRETS = ("POSTGRES_PASSWORD", "VALKEY_PASSWORD", "S3_ACCESS_KEY", "S3_SECRET_KEY")


def compose_config(secrets, *options):
    command = [require("docker-compose"), "--env-file", os.devnull, "-f", DEPLOY / "compose.yaml", *options, "config"]
    environment = {"PATH": os.environ["PATH"]} | dict.fromkeys(secrets, "secret")
    return subprocess.run([*command, "--format", "json"], env=environment, capture_output=True, text=True)


@pytest.mark.services
def test_the_stack_publishes_only_the_ui_and_the_viewer_and_sets_what_dagster_reads():
    result = compose_config(SECRETS)
    assert result.returncode == 0, result.stderr
    services = json.loads(result.stdout)["services"]
    published = [(name, port["host_ip"]) for name, service in services.items() for port in service.get("ports", [])]
    assert sorted(published) == [("viewer", "127.0.0.1"), ("webserver", "127.0.0.1")]
    addresses = {services[name]["environment"]["CRAWL_PIPELINE_VIEWER"] for name in ("viewer", "daemon", "worker")}
    assert addresses == {f"http://127.0.0.1:{services['viewer']['ports'][0]['published']}"}
    readers = ("dagster.yaml", "dagster_celery_config.py", "studies/example.yaml")
    read = {name for file in readers for name in re.findall(r"CRAWL_PIPELINE_\w+", (DEPLOY / file).read_text())}
    for name in ("webserver", "daemon", "worker"):
        assert read <= set(services[name]["environment"])


@pytest.mark.services
@pytest.mark.parametrize("missing", SECRETS)
def test_the_stack_has_no_default_secret(missing):
    result = compose_config(set(SECRETS) - {missing})
    assert result.returncode != 0
    assert missing in result.stderr


@pytest.mark.services
def test_the_stack_that_renders_builds_one_image_and_loosens_only_the_workers():
    result = compose_config(SECRETS, "-f", DEPLOY / "compose.render.yaml")
    assert result.returncode == 0, result.stderr
    services = json.loads(result.stdout)["services"]
    (arguments,) = {tuple(service["build"].get("args", ())) for service in services.values() if "build" in service}
    assert arguments == ("RENDER",) and (DEPLOY / "Dockerfile").read_text().count("\nARG RENDER\n") == 2
    assert [name for name, service in services.items() if "security_opt" in service] == ["worker"]


def test_the_image_copies_what_exists_and_does_not_run_as_root():
    lines = [line.split() for line in (DEPLOY / "Dockerfile").read_text().splitlines() if line]
    copied = {path for words in lines if words[0] == "COPY" and "--from" not in words[1] for path in words[1:-1]}
    assert copied == {line[1:] for line in (CHECKOUT / ".dockerignore").read_text().splitlines() if line[0] == "!"}
    assert all((CHECKOUT / path).exists() for path in copied)
    assert [words[1] for words in lines if words[0] == "USER"] == ["1000"]


def test_the_helm_values_match_the_project():
    text, locked = (DEPLOY / "helm-values.yaml").read_text(), (CHECKOUT / "requirements.txt").read_text().split()
    assert f"dagster=={re.search(r'version ([0-9.]+[0-9])', text)[1]}" in locked
    (deployment,) = yaml.safe_load(text)["dagster-user-deployments"]["deployments"]
    (location,) = yaml.safe_load((CHECKOUT / "workspace.yaml").read_text())["load_from"]
    assert deployment["dagsterApiGrpcArgs"] == ["--module-name", location["python_module"]["module_name"]]
    assert f'"{deployment["volumeMounts"][0]["mountPath"]}"]' in (DEPLOY / "Dockerfile").read_text()


@pytest.mark.services
def test_the_image_reaches_postgresql_as_the_chart_would_tell_it_to(postgres_url, tmp_path):
    given, server = yaml.safe_load((DEPLOY / "helm-values.yaml").read_text())["postgresql"], urlsplit(postgres_url)
    database = {"username": server.username, "password": "any", "hostname": server.hostname, "port": server.port}
    database |= {"db_name": "postgres", "scheme": given.get("postgresqlScheme", "postgresql")}
    (tmp_path / "dagster.yaml").write_text(yaml.safe_dump({"storage": {"postgres": {"postgres_db": database}}}))
    with dg.DagsterInstance.from_config(str(tmp_path)) as instance:
        instance.add_dynamic_partitions("waves", ["w1"])
        assert (instance.get_dynamic_partitions("waves"), instance.get_runs()) == (["w1"], [])


def test_dagster_makes_of_the_helm_values_a_job_that_keeps_the_entry_point():
    given = yaml.safe_load((DEPLOY / "helm-values.yaml").read_text())["runLauncher"]["config"]["k8sRunLauncher"]
    more = given["runK8sConfig"]
    more = UserDefinedDagsterK8sConfig(pod_spec_config=more["podSpecConfig"], job_spec_config=more["jobSpecConfig"])
    # The run launcher passes its settings through this class.
    run = K8sContainerContext(
        resources=given["resources"], security_context=given["securityContext"], run_k8s_config=more
    )
    pod = construct_dagster_k8s_job(DagsterK8sJobConfig("image"), [], "run", run.run_k8s_config).spec.template.spec
    (container,) = pod.containers
    assert container.command is None and container.security_context.run_as_non_root
    assert pod.termination_grace_period_seconds == 120


def test_the_viewer_in_kubernetes_has_the_image_secret_and_studies_of_the_runs():
    (runs,) = yaml.safe_load((DEPLOY / "helm-values.yaml").read_text())["dagster-user-deployments"]["deployments"]
    deployment, service = yaml.safe_load_all((DEPLOY / "viewer.yaml").read_text())
    pod = deployment["spec"]["template"]
    (viewer,) = pod["spec"]["containers"]
    assert viewer["image"] == "{repository}:{tag}".format_map(runs["image"])
    assert [source["secretRef"] for source in viewer["envFrom"]] == runs["envSecrets"]
    assert (pod["spec"]["volumes"], viewer["volumeMounts"]) == (runs["volumes"], runs["volumeMounts"])
    assert viewer["args"] == yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["viewer"]["command"]
    assert service["spec"]["selector"] == pod["metadata"]["labels"] and service["spec"]["type"] == "ClusterIP"
    assert str(service["spec"]["ports"][0]["targetPort"]) == viewer["args"][-1]


def test_the_example_study_shares_its_gate(monkeypatch):
    monkeypatch.setenv("CRAWL_PIPELINE_GATE", "redis://127.0.0.1/1")
    assert load_study(DEPLOY / "studies" / "example.yaml").operations.gate.get_secret_value() == "redis://127.0.0.1/1"
