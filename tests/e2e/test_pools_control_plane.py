"""ResizePool on a real control plane with no kubelet: its rules, the chart, and the autoscaler's rights."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

from hotplug.cluster.api import Api, ApiError
from hotplug.cluster.pools import POOLS
from tests import helm
from tests.e2e.control_plane import control_plane, wait_for
from tests.unit.pool_cases import CPUS, CRD, DEFINITION, SENSELESS, SOUND, manuals_pools, pool

MERGE = "application/merge-patch+json"
pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("control-plane")) as client:
        yield client


def status_of(call):
    try:
        call()
    except ApiError as error:
        return error.status
    return 200


def pools(api):
    return {each["metadata"]["name"]: each for each in json.loads(api.request("GET", POOLS))["items"]}


class Release:
    def __init__(self, api, folder):
        self._api, self._folder = api, folder

    def helm(self, *words):
        where = ("--kubeconfig", self._api.kubeconfig, "--namespace", "kube-system")
        environment = {"HOME": str(self._folder)}  # for its cache of the cluster's kinds
        done = subprocess.run(
            [helm.program(), *where, *words], capture_output=True, text=True, env=environment
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def apply(self, name="hotplug", **values):
        # The Job of an uninstall would need a node.
        values |= {"image": {"repository": "registry.example/hotplug"}, "uninstall": {"hook": "never"}}
        (self._folder / "values.yaml").write_text(yaml.safe_dump(values))
        return self.helm("upgrade", "--install", name, helm.CHART, "--values", self._folder / "values.yaml")


@pytest.fixture
def release(api, tmp_path):
    """On a cluster with no definition."""
    made = Release(api, tmp_path)
    status_of(lambda: api.request("DELETE", CRD))
    wait_for("the definition to go", lambda: b"hotplug.internal" not in api.request("GET", "/apis"))
    yield made
    made.helm("uninstall", "hotplug", "--ignore-not-found")


def define(api):
    body, how = yaml.safe_load(DEFINITION.read_text()), {"fieldManager": "test", "force": "true"}
    api.request("PATCH", CRD, query=how, body=body, content_type="application/apply-patch+yaml")
    wait_for("the definition", lambda: api.request("GET", POOLS))


def test_the_api_server_takes_a_sound_pool_and_gives_the_cure_for_a_senseless_one(api):
    define(api)

    def create(body):
        api.request("POST", POOLS, query={"dryRun": "All", "fieldValidation": "Strict"}, body=body)

    for body in (*manuals_pools(), *(pool(**spec) for spec in SOUND)):
        create(body)
    for spec, cure in SENSELESS:
        with pytest.raises(ApiError) as refusal:
            create(pool(**spec))
        assert (refusal.value.status, cure in str(refusal.value)) == (422, True), str(refusal.value)


def test_one_install_brings_the_definition_and_its_pools_and_an_uninstall_takes_only_those(api, release):
    release.apply(pools={"ours": pool(**CPUS)["spec"]})
    api.request("POST", POOLS, body=pool("theirs", **CPUS))
    assert set(pools(api)) == {"ours", "theirs"}
    release.helm("uninstall", "hotplug")
    assert set(pools(api)) == {"theirs"}

    release.apply(pools={"ours": pool(**CPUS)["spec"]})
    assert set(pools(api)) == {"ours", "theirs"}
    release.helm("uninstall", "hotplug")
    assert set(pools(api)) == {"theirs"}


def test_an_upgrade_follows_the_values_and_restores_the_definition(api, release):
    plain, spare = pool(**CPUS)["spec"], pool(**CPUS, spare={"cpus": 1})["spec"]
    release.apply(pools={"kept": spare, "changed": spare, "dropped": spare})
    api.request("POST", POOLS, body=pool("theirs", **CPUS))
    uid = pools(api)["kept"]["metadata"]["uid"]
    versions = json.loads(api.request("GET", CRD))["spec"]["versions"]
    older = [versions[0] | {"additionalPrinterColumns": versions[0]["additionalPrinterColumns"][:1]}]
    how = {"fieldManager": "helm", "force": "true"}
    body = yaml.safe_load(DEFINITION.read_text())
    body["spec"]["versions"], body["metadata"] = older, json.loads(api.request("GET", CRD))["metadata"]
    del body["metadata"]["managedFields"]
    api.request("PATCH", CRD, query=how, body=body, content_type="application/apply-patch+yaml")

    release.apply(pools={"kept": spare, "changed": plain, "new": plain})
    specs = {name: each["spec"] for name, each in pools(api).items() if name != "theirs"}
    assert specs == {"kept": spare, "changed": plain, "new": plain}
    assert pools(api)["kept"]["metadata"]["uid"] == uid
    assert json.loads(api.request("GET", CRD))["spec"]["versions"] == versions

    release.apply(pools={"new": spare})
    assert (set(pools(api)), pools(api)["new"]["spec"]) == ({"new", "theirs"}, spare)


def test_a_definition_that_is_anothers_is_left_to_them_and_the_notes_say_so(api, release):
    define(api)
    notes = release.apply(pools={"ours": pool(**CPUS)["spec"]})
    assert "installed without Helm" in notes
    assert set(pools(api)) == {"ours"}


def test_the_autoscalers_account_can_write_a_pools_status_and_nothing_else_of_it(api, release, tmp_path):
    release.apply(autoscaler={"enabled": True, "hypervisorsSecret": "x"}, pools={"a": pool(**CPUS)["spec"]})
    account = "/api/v1/namespaces/kube-system/serviceaccounts/hotplug-autoscaler"
    document = json.loads(Path(api.kubeconfig).read_text())
    token = json.loads(api.request("POST", f"{account}/token", body={}))["status"]["token"]
    document["users"][0]["user"]["token"] = token
    (tmp_path / "kubeconfig").write_text(json.dumps(document))
    confined, before = Api(str(tmp_path / "kubeconfig")), pools(api)["a"]
    wait_for("its role", lambda: confined.request("GET", POOLS))

    body = {"metadata": {"labels": {"a": "b"}}, "spec": {"cpus": {"max": 99}}, "status": {"nodes": 3}}
    confined.request("PATCH", f"{POOLS}/a/status", body=body, content_type=MERGE)
    assert status_of(lambda: confined.request("PATCH", f"{POOLS}/a", body=body, content_type=MERGE)) == 403
    assert status_of(lambda: confined.request("PUT", f"{POOLS}/a", body=before)) == 403
    assert status_of(lambda: confined.request("POST", POOLS, body=pool("b", **CPUS))) == 403
    assert status_of(lambda: confined.request("DELETE", f"{POOLS}/a")) == 403
    after = pools(api)["a"]
    assert (after["status"], after["spec"]) == ({"nodes": 3}, before["spec"])
    assert after["metadata"]["labels"] == before["metadata"]["labels"]
