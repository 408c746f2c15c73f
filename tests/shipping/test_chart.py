"""The Helm chart against a real API server, and its flags against the real server."""

import json
import re

import pytest

from api_server import api_server
from commands import ROOT, VERSION, attempt, run, tools

CHART = ROOT / "deploy/helm/gradwire"
LEAST = ["image.repository=gradwire", "tls.secretName=tls", "tokens.secretName=tokens"]
VARIANTS = {
    "least": [],
    "gpu": ["gpu.count=2", "gpu.runtimeClassName=nvidia", "nodeSelector.gpu=h100"],
    "mutual": ["tokens.enabled=false", "tls.clientCaSecretName=ca", "cache.storageClassName=ssd"],
    "open": ["tls.enabled=false", "tokens.enabled=false", "cache.persistent=false"],
    "bare": ["metrics.enabled=false", "networkPolicy.enabled=false", "image.pullSecrets={pull}"],
}


@pytest.fixture(scope="module")
def programs():
    kubernetes = ["kubernetes-client=1.34", "kubernetes-server=1.34", "kubernetes-helm"]
    return tools("kubernetes", *kubernetes, "etcd", "docker-compose")


@pytest.fixture(scope="module")
def render(programs):
    def render(*settings, more=(), release="fits"):
        sets = [f"--set={setting}" for setting in settings]
        return attempt(programs / "helm", "template", release, CHART, "-n", "lab", *sets, *more)

    return render


@pytest.fixture(scope="module")
def admit(programs, tmp_path_factory):
    """Applies a rendering as a dry run, in a namespace that takes only restricted pods."""
    with api_server(programs, tmp_path_factory.mktemp("cluster")) as kubectl:
        run(*kubectl, "create", "namespace", "lab")
        run(*kubectl, "label", "namespace", "lab", "pod-security.kubernetes.io/warn=restricted")
        apply = ["apply", "--server-side", "--dry-run=server", "--warnings-as-errors", "-f", "-"]

        def admit(rendered):
            assert rendered.returncode == 0, rendered.stderr
            admitted = json.loads(run(*kubectl, *apply, "-o", "json", input=rendered.stdout))
            return {item["kind"]: item["spec"] for item in admitted["items"]}

        yield admit


def pod(objects):
    return objects["StatefulSet"]["template"]["spec"]


def flags(objects):
    return dict(flag[2:].split("=", 1) for flag in pod(objects)["containers"][0]["args"])


@pytest.mark.parametrize("variant", VARIANTS)
def test_api_server_admits(variant, render, admit):
    objects = admit(render(*LEAST, *VARIANTS[variant]))
    assert objects["Service"]["clusterIP"] == "None"
    assert objects["PodDisruptionBudget"]["selector"] == objects["StatefulSet"]["selector"]
    assert flags(objects)["insecure"] == str(variant == "open").lower()
    assert pod(objects)["terminationGracePeriodSeconds"] > int(flags(objects)["drain_seconds"])
    mounts = tuple(mount["mountPath"] for mount in pod(objects)["containers"][0]["volumeMounts"])
    assert all(path.startswith(mounts) for path in flags(objects).values() if path[0] == "/")
    known = attempt(ROOT / "build/bin/gradwire-server", "--help").stdout
    assert set(flags(objects)) <= set(re.findall(r"--(\w+) \(", known))


@pytest.mark.parametrize("setting", ["resources.limits.memory=lots", "nodeSelector.a/b/c=d"])
def test_api_server_refuses_what_helm_lets_through(setting, render, admit):
    rendered = render(*LEAST, setting)
    assert rendered.returncode == 0
    with pytest.raises(AssertionError, match=r"quantities must match|nodeSelector"):
        admit(rendered)


def test_gpus_are_asked_for_and_required(render, admit):
    objects = admit(render(*LEAST, "gpu.count=2", release="a" * 53))
    assert pod(objects)["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "2"
    assert flags(objects)["backend"] == "cuda"


def test_a_large_number_reaches_the_server_as_digits(render, admit, tmp_path):
    (tmp_path / "values.yaml").write_text("flags: {max_values: 3000000}")
    objects = admit(render(*LEAST, more=["-f", tmp_path / "values.yaml"]))
    assert flags(objects)["max_values"] == "3000000"


def test_no_peers_admits_nobody(render, admit):
    objects = admit(render(*LEAST, more=["--set-json=networkPolicy.clients=[]"]))
    assert [rule["ports"][0]["port"] for rule in objects["NetworkPolicy"]["ingress"]] == ["metrics"]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("tls.secretName=", "tls.enabled=false"),
        ("tokens.secretName=", "tokens.enabled=false"),
        ("image.repository=", "image.repository"),
        ("tls.enabeld=false", "enabeld"),
        ("replicas=many", "replicas"),
        ("flags.insecure=true", "flags.insecure"),
        ("service.port=9090", "service.port"),
    ],
)
def test_bad_values_are_refused_by_name(setting, message, render):
    rendered = render(*LEAST, setting)
    assert rendered.returncode != 0 and message in rendered.stderr


def test_chart_has_the_version_of_the_server_and_a_pod_monitor_on_request(render):
    text = render(*LEAST, "metrics.podMonitor.enabled=true").stdout
    assert f'image: "gradwire:{VERSION}"' in text and "kind: PodMonitor" in text


def test_compose_files_are_valid(programs):
    files = [f"--file={ROOT}/deploy/{name}" for name in ("compose.yaml", "compose.gpu.yaml")]
    command = [programs / "docker-compose", *files, "config", "--format=json"]
    server = json.loads(run(*command, env={"GRADWIRE_SECRETS": "/secrets"}))["services"]["server"]
    assert server["read_only"] and server["deploy"]["resources"]["reservations"]["devices"]
    assert "GRADWIRE_SECRETS" in attempt(*command, env={"GRADWIRE_SECRETS": ""}).stderr
