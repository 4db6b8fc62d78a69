"""The steps of a planned shrink. Each command is a process of its own, on the node or on a laptop."""

from hotplug.model.request import Request, Verb
from hotplug.ops.accept import accept_size
from tests.faults.fence_referee import Violation
from tests.faults.referee import figures
from tests.faults.story import LEAST_MEMORY, LONG, MIB, UNBOUNDED, block_file, cpu_file, pick
from tests.faults.trial import answer_to


def _is_remote(n):
    return n // 11 % 2 == 1


def _nominal(machine):
    return machine.memory.online_blocks.total() * machine.memory.block_size


def _bounds(cpus, memory):
    amounts = {"cpu": cpus and cpus * 1000, "memory": memory}
    return UNBOUNDED | {name: count for name, count in amounts.items() if count}


def shrink_prepare(trial, n):
    node, story = trial.node, trial.story
    machine, cut = node.machine, pick((256 * MIB, 0, 256 * MIB, 512 * MIB), n)
    cpus = len(machine.cpus.online) - 1 if n % 4 and len(machine.cpus.online) > 1 else None
    memory = _nominal(machine) - cut if cut and machine.memory.total - cut >= LEAST_MEMORY else None
    if story.shrinking or not (cpus or memory):
        return
    brief = n % 7 == 0
    request = Request(
        verb=Verb.PREPARE_SHRINK,
        cpus=cpus,
        memory=memory,
        evict=n % 3 > 0,
        offline=n % 5 > 1,
        timeout=5,
        ttl_seconds=0.05 if brief else LONG,
    )
    kept_by_kernel = _nominal(machine) - machine.memory.total - machine.memory.balloon
    most = _bounds(cpus, memory and memory - kept_by_kernel)
    story.ceilings.append(most | {"memory": most["memory"] - 384 * MIB})  # the largest balloon
    story.shrinking, story.may_offline, story.may_evict = request, request.offline, request.evict
    story.surprised |= trial.forgetful
    trial.accepted, began = None, story.now

    def prepare(requests, _cluster):
        response = answer_to(request, requests)
        granted = _bounds(response.cpus, response.memory)
        with trial.changing():
            if UNBOUNDED["memory"] > granted["memory"] > most["memory"]:
                raise Violation(f"prepared for {granted}, not for {most}")
            if story.shrinking is not request or brief or trial.forgetful:
                return
            story.shrink = granted
            calm = not story.happened and len({(m.kubelet, m.policy) for m in story.moments[began:]}) == 1
            if calm and any(figures(node.api.node)["capacity", name] > granted[name] for name in most):
                raise Violation("`shrink prepare` said yes while the Node still advertised more")

    trial.ask(prepare, remote=_is_remote(n))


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
        trial.send(Request(verb=Verb.FINISH_SHRINK), remote=_is_remote(n))


def shrink_abort(trial, n):
    trial.doubt_shrink()
    trial.send(Request(verb=Verb.ABORT_SHRINK), remote=_is_remote(n))


def shrink_deadline(trial, _n):
    trial.outlast_shrink()


def accept(trial, n):
    trial.accepted = None
    trial.ask(lambda requests, _: accept_size(requests), remote=_is_remote(n))


ENDINGS = (shrink_finish, shrink_finish, shrink_abort, shrink_deadline, hypervisor_takes)
