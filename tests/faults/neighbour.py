"""Another controller, at its worst: it writes the Node just ahead of every write of hotplug's."""

_BUSY, _FLAPPING = "example.com/beat", "example.com/flap"


class Neighbour:
    def __init__(self, api, *, taints):
        self._api, self._taints = api, taints
        self._store, api.patch_node = api.patch_node, self._patch_node
        self.writes = 0

    def _patch_node(self, name, patch, *, agent, **options):
        with self._api.world.lock:
            if agent.startswith("hotplug") and not options.get("dry_run"):
                self._write(name)
            return self._store(name, patch, agent=agent, **options)

    def _write(self, name):
        self.writes += 1
        patch = {"metadata": {"annotations": {_BUSY: str(self.writes)}}}
        if self._taints:
            old = self._api.nodes.get(name).value["spec"].get("taints", ())
            kept = [each for each in old if each["key"] not in (_BUSY, _FLAPPING)]
            keys = (_BUSY, _FLAPPING) if self.writes % 3 else (_BUSY,)
            new = [{"key": key, "value": str(self.writes), "effect": "PreferNoSchedule"} for key in keys]
            patch["spec"] = {"taints": [*kept, *new]}
        self._store(name, patch, agent="neighbour")
