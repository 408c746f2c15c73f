"""The Helm chart against a real API server, and its flags against the real server."""

import json
import re
import subprocess

import pytest

import gradwire as gw
from api_server import api_server
from commands import PIPES, ROOT, SERVER, VERSION, attempt, run, tools

CHART = ROOT / "deploy/helm/gradwire"
LEAST = ["image.repository=gradwire", "tls.secretName=tls", "tokens.secretName=tokens"]
VARIANTS = {
    "least": [],
    "gpu": ["gpu.count=2", "gpu.runtimeClassName=nvidia", "nodeSelector.gpu=h100"],
    "mutual": ["tokens.enabled=false", "tls.clientCaSecretName=ca", "cache.claimName=shared"],
    "open": [
        "tls.enabled=false",
        "tokens.enabled=false",
        "platformAssignsUser=true",
        "rollout.surge=2",
    ],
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
        return attempt(programs / "helm", "template", release, CHART, "-nstrict", *sets, *more)

    return render


@pytest.fixture(scope="module")
def cluster(programs, tmp_path_factory):
    with api_server(programs, tmp_path_factory.mktemp("cluster")) as env:
        yield env


@pytest.fixture(scope="module")
def admit(cluster):
    """Applies a rendering as a dry run, in a namespace that takes only restricted pods."""
    policy = "pod-security.kubernetes.io/warn=restricted"
    run("kubectl", "create", "namespace", "strict", env=cluster)
    run("kubectl", "label", "namespace", "strict", policy, env=cluster)
    apply = ["kubectl", "apply", "--server-side", "--dry-run=server", "--warnings-as-errors"]

    def admit(rendered):
        assert rendered.returncode == 0, rendered.stderr
        admitted = run(*apply, "-f", "-", "-o", "json", input=rendered.stdout, env=cluster)
        return {item["kind"]: item["spec"] for item in json.loads(admitted)["items"]}

    return admit


def pod(objects):
    return objects["Deployment"]["template"]["spec"]


def flags(objects):
    return dict(flag[2:].split("=", 1) for flag in pod(objects)["containers"][0]["args"])


@pytest.mark.parametrize("variant", VARIANTS)
def test_api_server_admits(variant, render, admit):
    objects = admit(render(*LEAST, *VARIANTS[variant]))
    assert objects["Service"]["clusterIP"] == "None"
    assert objects["PodDisruptionBudget"]["selector"] == objects["Deployment"]["selector"]
    assert flags(objects)["insecure"] == str(variant == "open").lower()
    assert pod(objects)["terminationGracePeriodSeconds"] > int(flags(objects)["drain_seconds"])
    mounts = tuple(mount["mountPath"] for mount in pod(objects)["containers"][0]["volumeMounts"])
    assert all(path.startswith(mounts) for path in flags(objects).values() if path[0] == "/")
    known = attempt(SERVER, "--help").stdout
    assert set(flags(objects)) <= set(re.findall(r"--(\w+) \(", known))


@pytest.mark.parametrize("setting", ["resources.limits.memory=manyGi", "nodeSelector.a/b/c=d"])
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
        ("drainSeconds=null", "drainSeconds"),
        ("resources.limits.memory=16", "memory"),
        (r"resources.limits.nvidia\.com/gpu=1", "gpu.count"),
        ("image.repository=gradwire@sha256:0", "repository"),
    ],
)
def test_bad_values_are_refused_by_name(setting, message, render):
    rendered = render(*LEAST, setting)
    assert rendered.returncode != 0 and message in rendered.stderr


@pytest.mark.parametrize("release", ["2026-fits", "fits.v2"])
def test_a_release_that_cannot_name_a_service_is_refused(release, render):
    assert "must start with a letter" in render(*LEAST, release=release).stderr


def follow_manual(first_words, folder, env=None):
    manual = (ROOT / "docs/operations/deployment.md").read_text()
    (commands,) = re.findall(f"```sh\n({first_words}.*?)```", manual, re.DOTALL)
    run("bash", "-ec", commands, cwd=folder, env=env)


def test_the_manuals_secrets_let_a_client_in(tmp_path):
    follow_manual("mkdir secrets", tmp_path)
    folder = tmp_path / "secrets"
    files = {"tls_cert": "tls.crt", "tls_key": "tls.key", "tokens": "tokens"}
    command = [SERVER, "--listen=127.0.0.1:0", "--exit_with_stdin", "--cache_disk_mib=0"]
    command += [f"--{flag}={folder / name}" for flag, name in files.items()]
    with subprocess.Popen(command, **PIPES) as server:
        address = f"localhost:{server.stdout.readline().split(':')[-1].strip()}"
        with gw.connect(address, tls_ca=folder / "tls.crt", token_file=folder / "token") as client:
            assert client.status().version == VERSION


def test_the_manuals_release_installs_and_upgrades_to_each_variant(cluster, tmp_path):
    (tmp_path / "deploy").symlink_to(ROOT / "deploy")
    follow_manual("mkdir secrets", tmp_path)
    follow_manual("kubectl", tmp_path, cluster)

    def installed():
        get = ["kubectl", "-nlab", "get", "deployment/fits-gradwire", "-ojson"]
        return json.loads(run(*get, env=cluster))["spec"]

    assert installed()["replicas"] == 4
    assert installed()["strategy"]["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": 1}
    assert installed()["minReadySeconds"] > 30
    for name, variant in VARIANTS.items():
        settings = [f"--set={setting}" for setting in LEAST + variant]
        run("helm", "upgrade", "fits", CHART, "-nlab", *settings, env=cluster)
        spec = installed()["template"]["spec"]
        assert ("persistentVolumeClaim" in spec["volumes"][-1]) == (name == "mutual")
        assert ("runAsUser" in spec["securityContext"]) == (name != "open")


def test_chart_has_the_version_of_the_server_and_a_pod_monitor_on_request(render):
    text = render(*LEAST, "metrics.podMonitor.enabled=true").stdout
    assert f'image: "gradwire:{VERSION}"' in text and "kind: PodMonitor" in text


def test_compose_files_are_valid(programs):
    files = [f"--file={ROOT}/deploy/{name}" for name in ("compose.yaml", "compose.gpu.yaml")]
    command = [programs / "docker-compose", *files, "config", "--format=json"]
    server = json.loads(run(*command, env={"GRADWIRE_SECRETS": "/secrets"}))["services"]["server"]
    assert server["read_only"] and server["deploy"]["resources"]["reservations"]["devices"]
    assert "GRADWIRE_SECRETS" in attempt(*command, env={"GRADWIRE_SECRETS": ""}).stderr
