"""What lets a kubelet's token set hotplug's taint: two roles, and the policy that confines them."""

from hotplug.sim.api.errors import ApiError, Json
from hotplug.sim.api.objects import Objects

USER = "hotplug:fence"
_ADMISSION, _RBAC = "admissionregistration.k8s.io/v1", "rbac.authorization.k8s.io/v1"
KINDS = {
    "validatingadmissionpolicies": (_ADMISSION, "ValidatingAdmissionPolicy"),
    "validatingadmissionpolicybindings": (_ADMISSION, "ValidatingAdmissionPolicyBinding"),
    "clusterroles": (_RBAC, "ClusterRole"),
    "clusterrolebindings": (_RBAC, "ClusterRoleBinding"),
}
_NAME = "hotplug-fence"
_POLICY = (("validatingadmissionpolicies", _NAME), ("validatingadmissionpolicybindings", _NAME))
_PATCH = (("clusterroles", _NAME), ("clusterrolebindings", _NAME))
_IMPERSONATE = (("clusterroles", "hotplug-become-fence"), ("clusterrolebindings", "hotplug-become-fence"))
_TAINT = {"key": "hotplug.internal/resizing", "effect": "NoSchedule"}


class FenceRights(Objects):
    """The objects work by their names. What they hold is stored, and not read."""

    def __init__(self, installed: bool) -> None:
        super().__init__()
        self.set(installed)

    def set(self, installed: bool) -> None:
        self.clear()
        if installed:
            for plural, name in (*_POLICY, *_PATCH, *_IMPERSONATE):
                api_version, kind = KINDS[plural]
                self.apply(
                    plural, name, {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}
                )

    @property
    def confined(self) -> bool:
        return all(self.exists(*each) for each in _POLICY)

    @property
    def user_may_patch(self) -> bool:
        return all(self.exists(*each) for each in _PATCH)

    @property
    def kubelets_may_impersonate(self) -> bool:
        return all(self.exists(*each) for each in _IMPERSONATE)

    def admit_creation(self, node: Json) -> None:
        if self.confined and node["metadata"]["name"] == f"{_NAME}-probe":
            raise _denial(node, f"{USER} may not create a Node")

    def admit_update(self, old: Json, new: Json) -> None:
        """Of an update that the fence's user makes."""
        if not self.confined:
            return
        asked = '"kind":"taint"' in old["metadata"].get("annotations", {}).get("hotplug.internal/fence", "")
        if asked == bool(_ours(old)) or _ours(new) != ([_TAINT] if asked else []):
            raise _denial(old, f"{USER} may only make the taint agree with the Node's own annotation")
        if _rest(new) != _rest(old):
            raise _denial(old, f"{USER} may change nothing else")


def _ours(node: Json) -> list[Json]:
    return [taint for taint in node["spec"].get("taints", ()) if taint["key"] == _TAINT["key"]]


def _rest(node: Json) -> Json:
    others = [taint for taint in node["spec"].get("taints", ()) if taint["key"] != _TAINT["key"]]
    return node | {"spec": node["spec"] | {"taints": others}}


def _denial(node: Json, message: str) -> ApiError:
    denied = f"ValidatingAdmissionPolicy '{_NAME}' with binding '{_NAME}' denied request"
    return ApiError(422, f'nodes "{node["metadata"]["name"]}" is forbidden: {denied}: {message}')
