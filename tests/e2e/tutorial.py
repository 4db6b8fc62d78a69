"""A tutorial's page as a script: its `hotplug`, `helm` and `kubectl` lines, run in order against the lab."""

import re
import sys
from pathlib import Path

import yaml

from tests import helm
from tests.e2e.machine import ROOT, RUN

# A line, with its continuations and its here-document, and then the output that is shown for it.
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*(?:.*<<EOF\n(?:.*\n)*?EOF|.*))\n((?:(?!\$ |```).*\n)*)", re.MULTILINE)
_IS_RUN = re.compile("(until )?(hotplug|helm|kubectl)")
_IN_THE_LAB = {
    "worker-1": "lab",
    "REGISTRY": "localhost",
    "registry.k8s.io/pause:3.10": "lab.local/busybox:1",
    "  containers:": "  terminationGracePeriodSeconds: 1\n  containers:",  # busybox ignores SIGTERM
}


class Tutorial:
    def __init__(self, lab, page, home, names):
        """`names` maps more of the page's words to the lab's."""
        text = (ROOT / "docs/tutorials" / page).read_text()
        for example, real in (names | _IN_THE_LAB).items():
            text = text.replace(example, real)
        self._lab, self._home, self._unseen = lab, home, []
        self._steps = [each for each in _COMMAND.findall(text) if _IS_RUN.match(each[0])]
        self.folder = home / ".config/hotplug"
        self.folder.mkdir(parents=True)
        (self.folder / "hypervisors.yaml").write_text(re.search(r"```yaml\n(.*?)```", text, re.DOTALL)[1])
        self.values = {}
        """What the chart needs only in the lab."""

    def shell(self, line):
        """The arguments that run a line as on the reader's computer."""
        path = f"{Path(sys.executable).parent}:{RUN}/bin:{Path(helm.program()).parent}:$PATH"
        setup = f"cd {ROOT}; export HOME={self._home} KUBECONFIG={RUN}/admin.conf PATH={path}"
        return "bash", "-c", f"{setup}; {line}"

    def type(self, line, code=0):
        done = self._lab.nodelab("inside", *self.shell(line), check=False, timeout=600)
        print(f"$ {line}\n{done.stdout}{done.stderr}", flush=True)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    def run(self, *beginnings):
        """Runs the page's next lines, which must begin so."""
        for beginning in beginnings:
            line, shown = self._steps.pop(0)
            assert line.startswith(beginning), line
            if line.startswith("helm"):
                (self._home / "values.yaml").write_text(yaml.safe_dump(self.values))
                line += " --values ~/values.yaml"
            self._unseen += unseen(shown, self.type(line))

    def finish(self):
        """Output is judged only now, so that one changed word does not hide the rest of a long run."""
        assert (self._steps, self._unseen) == ([], [])


def unseen(shown, output):
    """The lines of `shown` that `output` lacks. Spacing does not count, and `...` stands for anything."""
    printed, missing = [" ".join(line.split()) for line in output.splitlines()], []
    for line in filter(None, shown.splitlines()):
        pattern = ".*".join(map(re.escape, " ".join(line.split()).split("...")))
        if not any(re.fullmatch(pattern, each) for each in printed):
            missing.append(line)
    return missing
