"""The command driver's contract, and what a program can get wrong."""

import json
import os
import select
import sys
import tracemalloc
from dataclasses import replace

import pytest

from hotplug.model.errors import InputError
from hotplug.model.vm import (
    MachineError,
    NodeIdentity,
    UnfinishedError,
)
from hotplug.resize.drivers.command import CommandDriver
from hotplug.sim import Description, SimNode, control
from tests.contract.drivers import GIB, MIB, Bench, DriverContract, configured, entry, pair, to

NODE = NodeIdentity(node="n", provider_id="", system_uuid="u")
ANSWER = json.dumps({"cpus": 2, "memory_bytes": GIB, "max_cpus": 8, "max_memory_bytes": GIB})


def program(script):
    return configured(f"driver: command, command: {json.dumps([sys.executable, '-ISc', script])}")()


def shell(folder, *, getting="", setting="", **more):
    """Its script is named relative to the folder of hypervisors.yaml."""
    (folder / "prog").write_text(f"if [ $1 = get ]; then\n{getting}\necho '{ANSWER}'; exit; fi\n{setting}\n")
    return CommandDriver(
        entry("driver: command, command: [sh, ./prog]", f"{folder}/hypervisors.yaml"), **more
    )


class TestCommand(DriverContract):
    @pytest.fixture
    def bench(self):
        with SimNode(Description(max_cpus=8)) as node:
            listener, machine = control.serve(node, lambda: None), node.machine
            command = json.loads(node.hypervisors_file.read_text())["hypervisors"][0]["command"]
            yield Bench(
                connect=configured(f"driver: command, command: {json.dumps(command)}"),
                node=NodeIdentity(node="sim", provider_id="", system_uuid=machine.uuid),
                size=lambda: (len(machine.cpus.numa), len(machine.memory.numa) * 128 * MIB),
            )
            listener.stop()

    def test_the_program_gets_one_argument_and_json_and_by_default_cannot_shrink(self, tmp_path):
        log, answer = (
            tmp_path / "log",
            {"cpus": 2, "memory_bytes": GIB, "max_cpus": 4, "max_memory_bytes": GIB},
        )
        note = f"import sys; print(sys.argv[1:], input(), file=open('{log}', 'a'))"
        driver = program(f"{note}; print('{json.dumps(answer)}')")
        (vm,) = driver.find(NodeIdentity(node="a; b", provider_id="x://1", system_uuid="u"))
        driver.resize(vm, to(vm, 3, GIB), timeout=30)
        node = '"node":"a; b","provider_id":"x://1","system_uuid":"u"'
        expected = f'"expected_cpus":2,"expected_memory_bytes":{GIB}'
        assert log.read_text().splitlines() == [
            *[f"['get'] {{{node}}}"] * 2,
            f"""['set'] {{{node},"cpus":3,"memory_bytes":{GIB},{expected}}}""",
        ]
        assert (vm.cpus.least, vm.memory.least) == (2, GIB)

    @pytest.mark.parametrize(
        ("script", "message"),
        [
            ("raise SystemExit('no \\x1b[2J such\\nhost')", r"failed: no \\x1b\[2J such host\.$"),
            ("print('two')", "must print null, or JSON"),
            ("print('{\"cpus\": 0}')", r"\$.cpus"),
            ("print('x' * 60_000_000)", "printed over 1 MiB"),
            ("pass", "must print null, or JSON"),
        ],
    )
    def test_what_a_program_gets_wrong_is_said_plainly(self, script, message):
        with pytest.raises(MachineError, match=message):
            program(script).find(NODE)

    @pytest.mark.parametrize(("ending", "error"), [("wait", UnfinishedError), ("exit 1", MachineError)])
    def test_no_child_outlives_a_set_that_times_out_or_fails(self, tmp_path, ending, error):
        os.mkfifo(alive := tmp_path / "alive")
        driver = shell(tmp_path, setting=f"exec 3>alive; sleep 60 & {ending}")
        (vm,) = driver.find(NODE)
        with open(os.open(alive, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
            with pytest.raises(error):
                driver.resize(vm, to(vm, 3, GIB), timeout=1)
            assert select.select([pipe], [], [], 30)[0], "a child still holds the pipe"

    def test_a_child_that_holds_the_pipes_is_not_waited_for(self, tmp_path):
        os.mkfifo(tmp_path / "gate")
        (vm,) = shell(tmp_path, getting="cat gate &").find(NODE)
        (tmp_path / "gate").write_text("The child has been left alone, and ends now.")
        assert pair(vm.size) == (2, GIB)

    def test_a_flood_of_output_is_not_kept(self, tmp_path):
        flood = "head -c 60000000 /dev/zero"
        driver = shell(tmp_path, setting=f"{flood}; {flood} >&2; echo the end >&2; exit 1")
        (vm,) = driver.find(NODE)
        tracemalloc.start()
        try:
            with pytest.raises(MachineError, match=r"the end\.$"):
                driver.resize(vm, to(vm, 3, GIB), timeout=60)
            assert tracemalloc.get_traced_memory()[1] < 8 * MIB
        finally:
            tracemalloc.stop()

    def test_a_get_that_hangs_is_one_machines_trouble_and_leaves_nothing_unfinished(self, tmp_path):
        with pytest.raises(MachineError, match="did not end in") as failure:
            shell(tmp_path, getting="sleep 60", get_timeout=0.1).find(replace(NODE, provider_id="x" * MIB))
        assert not isinstance(failure.value, UnfinishedError)

    def test_a_missing_program_is_bad_input(self, tmp_path):
        with pytest.raises(InputError, match="No such file"):
            configured(f"driver: command, command: [{tmp_path}/none]")().find(NODE)
