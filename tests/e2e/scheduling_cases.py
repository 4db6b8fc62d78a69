"""Small random clusters, each with one pod that is too large for every node. A taint keeps them apart."""

import random

from tests.unit.cluster_objects import GIB, MIB, REQUIRED, ZONE, container, node, pod

APPS, ZONES, DISKS = ("web", "web", "db"), ("a", "b", "c"), ("ssd", "hdd")
GPU = "example.com/gpu"


class Case:
    def __init__(self, number):
        self.name, self._random = f"case{number}", random.Random(number)
        self._keys = (f"{self.name}/zone", f"{self.name}/host")
        self._own = {"key": "case", "value": self.name, "effect": "NoSchedule"}
        self.namespaces = (self.name, f"{self.name}-other")
        self.sizes, self.maxima, self.status_options, self.storage = {}, {}, {}, []
        self.nodes = [self._node(f"{self.name}-{n}") for n in range(self._random.randint(2, 4))]
        self.bound = [
            self._bound(f"{name}-{n}", name) for name in self.sizes for n in range(self._random.randint(0, 3))
        ]
        self.waiting = self._waiting()

    def _chance(self, share):
        return self._random.random() < share

    def _node(self, name):
        choose = self._random.choice
        cpus, gib = choose((2, 3, 4)), choose((3, 4))
        most = (cpus + choose((2, 4, 8, 8)), gib + choose((2, 4, 12, 12))) if self._chance(0.9) else None
        self.sizes[name], self.maxima[name] = (cpus, gib * GIB), (most[0], most[1] * GIB) if most else None
        labels = {self._keys[1]: name, "disk": choose(DISKS), "rank": str(choose(range(5)))}
        if self._chance(0.9):
            labels |= dict.fromkeys((self._keys[0], ZONE), choose(ZONES))
        effect = choose(("NoSchedule", "NoExecute", "PreferNoSchedule"))
        taints = [self._own, *[{"key": "team", "value": choose("xy"), "effect": effect}] * self._chance(0.15)]
        options = self.status_options[name] = {
            "eviction_percent": choose((0, 5, 10)),
            "pods": choose((2, 3, 110, 110, 110)),
            "extra": {GPU: str(choose((0, 1, 2)))},
        }
        spec = {"taints": taints, "unschedulable": self._chance(0.05)}
        limits = (str(most[0]), f"{most[1]}Gi") if most else (None, None)
        return node(name, cpus, f"{gib}Gi", most=limits, labels=labels, spec=spec, **options)

    def _selector(self):
        choose = self._random.choice
        expressions = (
            {"key": "app", "operator": choose(("In", "NotIn")), "values": self._random.sample(APPS, 2)},
            {"key": "app", "operator": "Exists"},
        )
        plain = {"matchLabels": {"app": choose(APPS)}}
        return choose((plain, plain, plain, {"matchExpressions": [choose(expressions)]}, {}))

    def _term(self):
        reach = (
            {},
            {},
            {"namespaces": [self.namespaces[1]]},
            {"namespaceSelector": {"matchLabels": {"of": self.name}}},
        )
        choose = self._random.choice
        return {"labelSelector": self._selector(), "topologyKey": choose(self._keys)} | choose(reach)

    def _main(self, cpu, memory):
        choose = self._random.choice
        main = container("main", f"{cpu}m", f"{memory}Mi")
        if self._chance(0.3):
            where = choose(({}, {"hostIP": "10.0.0.1"}, {"hostIP": "10.0.0.2"}, {"protocol": "UDP"}))
            main["ports"] = [{"containerPort": 80, "hostPort": 80} | where]
        if self._chance(0.15):
            main["resources"]["requests"][GPU] = "1"
            main["resources"]["limits"] = {GPU: "1"}
        return main

    def _bound(self, name, on):
        choose = self._random.choice
        spec = {"containers": [self._main(choose((100, 250, 500)), choose((128, 256, 512)))]}
        if self._chance(0.12):
            spec["affinity"] = {"podAntiAffinity": {REQUIRED: [self._term()]}}
        namespace = self.namespaces[self._chance(0.25)]
        return pod(
            name, on=on, labels={"app": choose(APPS), "rev": choose("12")}, namespace=namespace, **spec
        )

    def _waiting(self):
        spec = {"tolerations": [self._own]} | self._requests() | self._placement()
        if self._chance(0.4):
            wider = ({"operator": "Exists"}, {"value": "x"}, {"operator": "Exists", "effect": "NoSchedule"})
            spec["tolerations"].append({"key": "team"} | self._random.choice(wider))
        if self._chance(0.45):
            spec["topologySpreadConstraints"] = [
                self._spread(key) for key in self._random.sample(self._keys, self._random.randint(1, 2))
            ]
        if self._chance(0.2):
            spec["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
            self._add_volume()
        labels = {"app": self._random.choice(APPS), "rev": "1"}
        return pod(self.name, labels=labels, namespace=self.name, **spec)

    def _requests(self):
        """In one of the ways to ask for it, more than any node has of CPUs, of memory or of both."""
        cpu, memory = 200, 200
        short = self._random.choice(("cpu", "memory", "both"))
        if short != "memory":
            cpu = max(cpus for cpus, _ in self.sizes.values()) * 1000 + self._random.randrange(2000)
        if short != "cpu":
            memory = max(size for _, size in self.sizes.values()) // MIB + self._random.randrange(3000)
        half = f"{cpu // 2}m", f"{memory // 2}Mi"
        sidecar = container("side", *half, restartPolicy="Always")
        return self._random.choice(
            (
                {"containers": [self._main(cpu, memory)]},
                {"containers": [self._main(cpu // 2, memory // 2)], "initContainers": [sidecar]},
                {"containers": [self._main(50, 50)], "initContainers": [sidecar, container("init", *half)]},
                {"containers": [self._main(cpu, memory)], "initContainers": [container("init", *half)]},
                {"containers": [self._main(cpu, memory)], "runtimeClassName": "heavy"},
                {
                    "containers": [self._main(50, 50)],
                    "resources": {"requests": {"cpu": f"{cpu}m", "memory": f"{memory}Mi"}},
                },
            )
        )

    def _placement(self):
        choose, affinity = self._random.choice, {}
        terms = (
            {"matchExpressions": [{"key": "rank", "operator": choose(("Gt", "Lt")), "values": ["2"]}]},
            {
                "matchExpressions": [
                    {"key": ZONE, "operator": choose(("In", "NotIn")), "values": [choose(ZONES)]}
                ]
            },
            {"matchExpressions": [{"key": ZONE, "operator": choose(("Exists", "DoesNotExist"))}]},
            {
                "matchFields": [
                    {
                        "key": "metadata.name",
                        "operator": choose(("In", "NotIn")),
                        "values": [choose(list(self.sizes))],
                    }
                ]
            },
            {},
        )
        if self._chance(0.3):
            affinity["nodeAffinity"] = {
                REQUIRED: {"nodeSelectorTerms": self._random.sample(terms, choose((1, 2)))}
            }
        for kind in ("podAffinity", "podAntiAffinity"):
            if self._chance(0.25):
                affinity[kind] = {REQUIRED: [self._term() for _ in range(choose((1, 1, 2)))]}
        return {"affinity": affinity} | (
            {"nodeSelector": {"disk": choose(DISKS)}} if self._chance(0.15) else {}
        )

    def _spread(self, key):
        more = (
            {},
            {},
            {"minDomains": 3},
            {"nodeAffinityPolicy": "Ignore"},
            {"nodeTaintsPolicy": "Honor"},
            {"matchLabelKeys": ["rev"]},
        )
        required = {"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
        return required | {"labelSelector": self._selector()} | self._random.choice(more)

    def _add_volume(self):
        zones = self._random.sample(ZONES, 2)
        both = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
        volume = {
            "metadata": {"name": self.name},
            "spec": both
            | {"capacity": {"storage": "1Gi"}, "csi": {"driver": "none", "volumeHandle": self.name}},
        }
        if self._chance(0.5):
            volume["metadata"]["labels"] = {ZONE: "__".join(zones)}
        else:
            term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": zones}]}
            volume["spec"]["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
        claim = {"metadata": {"name": "data"}, "spec": both | {"resources": {"requests": {"storage": "1Gi"}}}}
        if self._chance(0.9):
            claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
            claim["spec"]["volumeName"] = self.name
        self.storage = [
            ("persistentvolumes", volume),
            (f"namespaces/{self.name}/persistentvolumeclaims", claim),
        ]
