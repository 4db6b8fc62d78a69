"""Where a field stands in a YAML file, and how it was typed there."""

import re

import yaml

from hotplug.model.syntax import Loader


class Places:
    """Fields are named as in error messages: `devices[1].udev.SUBSYSTEM`."""

    def __init__(self, data: bytes) -> None:
        self._root: yaml.Node | None
        try:
            documents = yaml.compose_all(data, Loader)
            self._root = next((node for node in documents if isinstance(node, yaml.MappingNode)), None)
        except yaml.YAMLError:  # JSON that is not also YAML
            self._root = None

    def line(self, field: str) -> int | None:
        """The line of the field, or of the nearest thing that holds it."""
        return self._find(field)[0]

    def typed(self, field: str) -> str | None:
        """A scalar's own letters: YAML would read the USB vendor 0403 as the octal number 259."""
        node = self._find(field)[1]
        return node.value if isinstance(node, yaml.ScalarNode) else None

    def _find(self, field: str) -> tuple[int | None, yaml.Node | None]:
        line, node = None, self._root
        for step in re.findall(r"[^.\[\]]+", field):
            children: dict[str, tuple[yaml.Node, yaml.Node]] = {}
            if isinstance(node, yaml.MappingNode):
                children = {str(key.value): (key, value) for key, value in node.value}
            elif isinstance(node, yaml.SequenceNode):
                children = {str(index): (item, item) for index, item in enumerate(node.value)}
            if step not in children:
                return line, None
            start, node = children[step]
            line = start.start_mark.line + 1
        return line, node
