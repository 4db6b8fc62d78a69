"""The steps of a planned shrink. Each command is a process of its own, beside the daemon."""

from functools import partial

from hotplug.model.request import Request, Verb
from hotplug.ops.accept import accept_size
from tests.faults.fence_referee import Violation
from tests.faults.referee import figures
from tests.faults.story import LEAST_MEMORY, LONG, MIB, UNBOUNDED, block_file, cpu_file, pick


def send(wiring, verb, **fields):
    """As a command does: the daemon answers, or with none, the command's own passes."""
    answer = wiring.requests(wiring.any_cluster()).send(Request(verb=verb, **fields))
    answer.raise_failure()
    return answer.response


def _nominal(machine):
    return machine.memory.online_blocks.total() * machine.memory.block_size


def shrink_prepare(trial, n):
    node, story = trial.node, trial.story
    machine, cut = node.machine, pick((256 * MIB, 0, 256 * MIB, 512 * MIB), n)
    cpus = len(machine.cpus.online) - 1 if n % 4 and len(machine.cpus.online) > 1 else None
    memory = _nominal(machine) - cut if cut and machine.memory.total - cut >= LEAST_MEMORY else None
    if story.shrinking or not (cpus or memory):
        return
    brief = n % 7 == 0
    options = {"cpus": cpus, "memory": memory, "evict": n % 3 > 0, "offline": n % 5 > 1}
    options |= {"timeout": 5, "lasts": 0.05 if brief else LONG}
    request = Request(verb=Verb.PREPARE_SHRINK, **options)
    kept_by_kernel = _nominal(machine) - machine.memory.total - machine.memory.balloon
    most = {"cpu": cpus and cpus * 1000, "memory": memory and memory - kept_by_kernel}
    most = UNBOUNDED | {name: count for name, count in most.items() if count}
    story.ceilings.append(most | {"memory": most["memory"] - 384 * MIB})  # the largest balloon
    story.shrinking, story.may_offline, story.may_evict = request, request.offline, request.evict
    story.surprised |= trial.forgetful
    trial.accepted, began = None, story.now

    def prepare(wiring):
        response = send(wiring, Verb.PREPARE_SHRINK, **options)
        granted = {"cpu": response.cpus and response.cpus * 1000, "memory": response.memory}
        granted = UNBOUNDED | {name: count for name, count in granted.items() if count}
        with trial.changing():
            if UNBOUNDED["memory"] > granted["memory"] > most["memory"]:
                raise Violation(f"prepared for {granted}, not for {most}")
            if story.shrinking is not request or brief or trial.forgetful:
                return
            story.shrink = granted
            calm = not story.happened and len({(m.kubelet, m.policy) for m in story.moments[began:]}) == 1
            if calm and any(figures(node.api.node)["capacity", name] > granted[name] for name in most):
                raise Violation("`shrink prepare` said yes while the Node still advertised more")

    trial.command(prepare)


def hypervisor_takes(trial, _n):
    """Only once `shrink prepare` has said yes."""
    machine, story = trial.node.machine, trial.story
    if story.shrink == UNBOUNDED:
        return
    request, cpus, memory = story.shrinking, machine.cpus, machine.memory
    machine.unplug_cpus([cpu for cpu in cpus.numa.keys() - cpus.online if cpu_file(cpu) in story.offlined])
    machine.unplug_memory([block for block in memory.offline if block_file(block) in story.offlined])
    if story.shrink["cpu"] < UNBOUNDED["cpu"]:
        machine.unplug_cpus(sorted(cpus.online)[request.cpus :])
    if story.shrink["memory"] < UNBOUNDED["memory"]:
        machine.unplug_memory(
            sorted(memory.numa.keys() - memory.offline)[request.memory // memory.block_size :]
        )


def shrink_finish(trial, n):
    if trial.story.shrink != UNBOUNDED:
        if n % 4:
            hypervisor_takes(trial, n)
        trial.story.stay_offline |= trial.story.offlined
        trial.doubt_shrink()
        trial.command(partial(send, verb=Verb.FINISH_SHRINK))


def shrink_abort(trial, _n):
    trial.doubt_shrink()
    trial.command(partial(send, verb=Verb.ABORT_SHRINK))


def shrink_deadline(trial, _n):
    trial.outlast_shrink()


def accept(trial, _n):
    trial.accepted = None
    trial.command(lambda wiring: accept_size(wiring.requests(wiring.any_cluster()), wiring.any_cluster()))


ENDINGS = (shrink_finish, shrink_finish, shrink_abort, shrink_deadline, hypervisor_takes)
