"""The Helm chart and the compose file are valid, and say what their values ask for."""

import base64
import json
import re
import shutil

import pytest
import yaml

from commands import run
from harness import ROOT, Server

CHART = "deploy/helm/arrayd"
EVERY_OPTION = ("--values", "tests/deploy/every-option.yaml")
NO_OPTION = ("--set", "auth.allowAnonymous=true,persistence.enabled=false")


def render(*values):
    return run("helm", "template", "arrayd", CHART, *values)


@pytest.mark.parametrize("values", [(), EVERY_OPTION, NO_OPTION], ids=["defaults", "all", "none"])
def test_the_chart_lints_and_sets_only_variables_that_the_server_has(values):
    run("helm", "lint", "--strict", CHART, *values)
    documented = set(re.findall(r"ARRAYD_\w+", (ROOT / "docs/server.md").read_text()))
    assert set() < set(re.findall(r"ARRAYD_\w+", render(*values))) <= documented


def test_by_default_each_release_gets_tokens_of_its_own():
    files = {base64.b64decode(re.search(r'tokens: "(.*)"', render())[1]) for _ in range(2)}
    assert len(files) == 2
    assert all(re.fullmatch(rb"\w{40} call\n\w{40} read\n\w{40} write\n", file) for file in files)
    assert "ARRAYD_TOKEN_FILE" in render()


def test_every_option_takes_effect():
    manifests = render(*EVERY_OPTION)
    assert manifests.count("scheme: HTTPS") == manifests.count("httpGet") == 3
    for wanted in (
        "kind: HorizontalPodAutoscaler",
        "nvidia.com/gpu: 1",
        '-gpu"',
        "our-tokens",
        "our-keys",
        "our-scans",
        "mountPath: /scans",
        "our-reader",
        '"2000000000"',
    ):
        assert wanted in manifests
    for unwanted in ("kind: Secret", " replicas:"):
        assert unwanted not in manifests


def test_dask_puts_a_worker_beside_each_server():
    dask = ("--set", "dask.enabled=true,dask.image=ours:1")
    values = (*dask, "--set", "dask.tokenSecret=our-token")
    run("helm", "lint", "--strict", CHART, *values)
    objects = {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(render(*values))}
    server, worker = objects["StatefulSet", "arrayd"]["spec"]["template"]["spec"]["containers"]
    assert worker["env"][0]["value"] == f"http://127.0.0.1:{server['ports'][0]['containerPort']}"
    service, scheduler = objects["Service", "arrayd-dask"], objects["Deployment", "arrayd-dask"]
    assert f"tcp://arrayd-dask:{service['spec']['ports'][0]['port']}" in worker["command"]
    labels = scheduler["spec"]["template"]["metadata"]["labels"]
    assert labels == service["spec"]["selector"] != objects["Service", "arrayd"]["spec"]["selector"]
    with pytest.raises(AssertionError, match="tokenSecret"):
        render(*dask)


def pod(*values):
    """The template of the pods, and the other objects by their kinds."""
    objects = {each["kind"]: each for each in yaml.safe_load_all(render(*values))}
    return objects["StatefulSet"]["spec"]["template"], objects


def test_the_pods_publish_the_programs_in_the_values(tmp_path):
    saved = {"expr": "# é {{ 'quoted' }} <\\>\nx + 1", "inputs": {"x": {}}, "version": 3}
    (tmp_path / "saved.json").write_text(json.dumps(saved, indent=2), "utf-8-sig", newline="\r\n")
    template, objects = pod(*EVERY_OPTION, "--set-file", f"programs.lab-scale={tmp_path / 'saved.json'}")
    (container,) = template["spec"]["containers"]
    (folder,) = (each["value"] for each in container["env"] if each["name"] == "ARRAYD_PROGRAMS")
    (mount,) = (each["name"] for each in container["volumeMounts"] if each["mountPath"] == folder)
    (volume,) = (each for each in template["spec"]["volumes"] if each["name"] == mount)
    assert volume["configMap"]["name"] == objects["ConfigMap"]["metadata"]["name"]

    # The kubelet lays out a ConfigMap as links into a hidden folder.
    (tmp_path / "volume/..2027").mkdir(parents=True)
    (tmp_path / "volume/..data").symlink_to("..2027")
    for key, text in objects["ConfigMap"]["data"].items():
        assert re.fullmatch(r"[-._a-zA-Z0-9]+", key)
        (tmp_path / "volume/..2027" / key).write_text(text)
        (tmp_path / "volume" / key).symlink_to(f"..data/{key}")
    with Server(env={"ARRAYD_PROGRAMS": str(tmp_path / "volume")}) as server:
        for path, expected in (("lab/scale", [[2, 4, 6]]), ("lab-scale?version=3", [[2, 3, 4]])):
            reply = server.http.post(f"/v1/programs/{path}", json={"x": [[1, 2, 3]]})
            assert reply.json()["outputs"][0]["data"] == expected


def test_a_change_of_programs_replaces_the_pods():
    changed = ("--set", "programs.lab/scale.summary=new")
    assert pod(*EVERY_OPTION)[0] == pod(*EVERY_OPTION)[0] != pod(*EVERY_OPTION, *changed)[0]
    with pytest.raises(AssertionError, match=r"programs\.a must be"):
        render("--set", "programs.a=x + 1")


@pytest.mark.parametrize("fields", ["outputs: [y]", "inputs: {n: {}}"])
def test_a_name_that_yaml_takes_for_a_boolean_is_refused(tmp_path, fields):
    (tmp_path / "values.yaml").write_text(f"programs: {{a: {{expr: y = n, {fields}}}}}")
    with pytest.raises(AssertionError, match="quote it"):
        render("--values", tmp_path / "values.yaml")


def test_secrets_are_mounted_so_that_their_changes_reach_the_pods():
    (container,) = pod(*EVERY_OPTION)[0]["spec"]["containers"]
    folders = {each["mountPath"] for each in container["volumeMounts"] if "subPath" not in each}
    files = [each["value"] for each in container["env"] if re.search("TOKEN|TLS", each["name"])]
    assert len(files) == 3
    assert {file.rpartition("/")[0] for file in files} <= folders


def test_a_token_secret_is_never_ignored():
    with pytest.raises(AssertionError, match="exclude each other"):
        render(*EVERY_OPTION, *NO_OPTION)


def test_prometheus_scrapes_with_the_secret_that_compose_gives_it():
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    services = json.loads(run(*compose, "--file", "deploy/compose.yaml", "config", "--format", "json"))[
        "services"
    ]
    (secret,) = services["prometheus"]["secrets"]
    assert f"/run/secrets/{secret['source']}\n" in (ROOT / "deploy/prometheus.yml").read_text()
    assert {port["host_ip"] for service in services.values() for port in service["ports"]} == {"127.0.0.1"}
