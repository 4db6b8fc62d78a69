"""The policy and the roles by which a kubelet's credentials set the fence's taint, and whether they work."""

import msgspec

from hotplug.cluster.api import Api, ApiError, decode
from hotplug.host.manifests import manifest
from hotplug.model.fence import FENCE_USER

POLICY_NAME = "hotplug-fence"


class _Access(msgspec.Struct):
    allowed: bool = False


class _Review(msgspec.Struct):
    status: _Access


def policy_text() -> str:
    return manifest("fence-policy.yaml")


def roles_text() -> str:
    return manifest("fence-roles.yaml")


def policy_denies(api: Api) -> bool:
    """Whether the policy is in force. It denies this Node to anyone, so no role is needed to see it."""
    probe = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": f"{POLICY_NAME}-probe"}}
    try:
        api.request("POST", "/api/v1/nodes", query={"dryRun": "All"}, body=probe)
    except ApiError as error:
        # Only the text says which policy has denied a request.
        if f"ValidatingAdmissionPolicy '{POLICY_NAME}'" not in str(error):
            raise
        return True
    return False


def user_may_patch_nodes(api: Api) -> bool:
    """As the authorizer sees it, which hears of a deleted role a moment late."""
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SubjectAccessReview",
        "spec": {"user": FENCE_USER, "resourceAttributes": {"verb": "patch", "resource": "nodes"}},
    }
    answer = api.request("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", body=review)
    return decode(answer, _Review).status.allowed
