"""The one way to the machine's files, so that a capture or a simulated node can stand in for it."""

import errno
import fcntl
import os
import re
import stat
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Protocol, cast

from hotplug.model.documents import MAX_BYTES
from hotplug.model.errors import HotplugError, InputError

_KERNEL_FOLDERS = ("/sys/", "/proc/")
"""Their links never lead out of them by an absolute path that is read, and a pass reads thousands."""
_MOST_LINKS = 40


class HostError(HotplugError):
    """The kernel's files could not be read or written."""


class BusyError(HotplugError):
    """Another process holds a lock."""


class Uevent(Protocol):
    @property
    def subsystem(self) -> str | None: ...


class UeventMonitor(Protocol):
    """The part of `pyudev.Monitor` that is used. Dropping the last reference closes it."""

    def fileno(self) -> int: ...
    def poll(self, timeout: float) -> Uevent | None: ...


class Sysroot:
    """Plain strings and `os` calls throughout: pathlib would triple the cost of an idle second."""

    def __init__(self, root: str | os.PathLike[str] = "/") -> None:
        if not os.path.isdir(root):
            raise InputError(
                f"{root}: no such directory. --sysroot takes the folder that holds sys and proc."
            )
        self.root = os.path.abspath(root).rstrip("/")

    def path(self, name: str) -> str:
        return self.root + self.resolve(name) if self.root else name

    def link_path(self, name: str) -> str:
        """Like `path`, but if `name` is a symbolic link, of the link itself."""
        folder, slash, last = name.rpartition("/")
        return self.path(folder) + slash + last

    def follow(self, path: str) -> str:
        """For a path that begins with the root already. Any other is this process's own, and stays."""
        return self.path(path.removeprefix(self.root)) if path.startswith(f"{self.root}/") else path

    def resolve(self, name: str) -> str:
        """With its links followed as the machine would: an absolute one starts again from the root."""
        if name.startswith(_KERNEL_FOLDERS):
            return name
        here, steps, links = "", name.split("/")[::-1], 0
        while steps:
            step = steps.pop()
            if step in ("", ".", ".."):
                here = here.rpartition("/")[0] if step == ".." else here
                continue
            try:
                target = os.readlink(f"{self.root}{here}/{step}")
            except (OSError, ValueError):
                here += f"/{step}"
                continue
            if (links := links + 1) > _MOST_LINKS:
                raise HostError(f"{self.root}{name}: {os.strerror(errno.ELOOP)}. Mend the link.")
            steps += target.split("/")[::-1]
            here = "" if target.startswith("/") else here
        return here

    def exists(self, name: str) -> bool:
        return os.path.exists(self.path(name))

    def read(self, name: str) -> str:
        text = self.read_optional(name)
        if text is None:
            raise HostError(f"{self.path(name)}: no such file. Check that /sys and /proc are mounted there.")
        return text

    def read_optional(self, name: str, *, word: bool = False) -> str | None:
        """None if the file, or the process or device behind it, has gone."""
        try:
            return self.read_file(self.path(name), word=word)
        except OSError as error:
            if is_gone(error):
                return None
            raise HostError(f"{self.path(name)}: {error.strerror}.") from None

    def read_number(self, name: str, base: int = 10) -> int:
        text = self.read(name)
        try:
            return int(text, base)
        except ValueError:
            raise HostError(f'{self.path(name)}: "{text[:40]}" is not a number.') from None

    def names(self, directory: str) -> list[str]:
        try:
            return os.listdir(self.path(directory))
        except OSError as error:
            if is_gone(error):
                return []
            raise HostError(f"{self.path(directory)}: {error.strerror}.") from None

    def write(self, name: str, text: str) -> None:
        try:
            self.write_file(self.path(name), text)
        except OSError as error:
            raise HostError(f"{self.path(name)}: cannot write {text}: {error.strerror}.") from error

    # Every read and write of a pass comes down to one of the next five.

    def read_file(self, path: str, *, directory: int | None = None, word: bool = False) -> str:
        """Raises OSError. A `word` is a kernel file of one short value, which comes whole in one read."""
        descriptor = os.open(path, os.O_RDONLY, dir_fd=directory)
        try:
            data = os.read(descriptor, 16384)
            while not word and (chunk := os.read(descriptor, 16384)):
                data += chunk
        finally:
            os.close(descriptor)
        return data.decode(errors="replace").strip("\0 \n")

    def write_file(self, path: str, text: str, *, directory: int | None = None) -> None:
        """To a kernel file, which must exist. Raises OSError."""
        descriptor = os.open(path, os.O_WRONLY | os.O_TRUNC, dir_fd=directory)
        try:
            os.write(descriptor, f"{text}\n".encode())
        finally:
            os.close(descriptor)

    def write_within(self, name: str, text: str, *, timeout: float) -> bool:
        """For a write that only a signal can stop, so a child makes it. False if the kernel refuses it."""
        command = ["/bin/sh", "-c", 'echo "$1" >"$2"', "sh", text, self.path(name)]
        try:
            return not subprocess.run(command, capture_output=True, timeout=timeout, check=False).returncode
        except subprocess.TimeoutExpired:
            raise TimeoutError from None

    def store(self, name: str, text: str) -> None:
        """A whole file that need not outlast the boot."""
        replace_file(self.path(name), text.encode(), durable=False)

    @contextmanager
    def lock(self, name: str, *, wait: float) -> Iterator[None]:
        """The kernel frees it at any death. Where the file cannot be made, work goes on without it."""
        path, deadline = self.path(name), time.monotonic() + wait
        with ExitStack() as stack:
            try:
                descriptor = self.open_lock(path)
            except OSError as error:
                if isinstance(error, PermissionError):
                    raise HostError(f"{path}: {error.strerror}. Run as root.") from None
            else:
                stack.callback(os.close, descriptor)
                while not _try_lock(descriptor):
                    if time.monotonic() > deadline:
                        raise BusyError(f"{path}: another hotplug is at work. Try again shortly.")
                    time.sleep(0.01)
            yield

    def open_lock(self, path: str) -> int:
        """For reading, which a read-only file system still allows. Raises OSError."""
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)

    # The rest is asked of the kernel itself, so a tree of plain files has to override it.

    def is_live(self) -> bool:
        """False for a copy of a machine, which never changes."""
        return not self.root or os.path.ismount(f"{self.root}/proc")

    def page_size(self) -> int:
        return os.sysconf("SC_PAGE_SIZE")

    def filesystem_size(self, name: str) -> int:
        try:
            facts = os.statvfs(self.path(name))
        except OSError as error:
            raise HostError(f"{self.path(name)}: {error.strerror}.") from None
        return facts.f_blocks * facts.f_frsize

    def is_read_only(self, name: str) -> bool:
        return self.exists(name) and bool(os.statvfs(self.path(name)).f_flag & os.ST_RDONLY)

    def has_steady_size(self, name: str) -> bool:
        """False if `name` is missing or on ZFS, whose size moves with every other dataset in the pool."""
        if not self.exists(name):
            return False
        device = os.stat(self.path(name)).st_dev
        mounts = self.read_optional("/proc/self/mountinfo") or ""
        return not re.search(rf"^\S+ \S+ {os.major(device)}:{os.minor(device)} .* - zfs ", mounts, re.M)

    def accounts_swap(self, cgroup: str) -> bool:
        return self.exists(f"{cgroup}/memory.swap.max")

    def device_number(self, name: str, facts: os.stat_result) -> str | None:
        """As under /sys/dev, such as `char/188:0`. None unless `name` is a device file."""
        kind = {stat.S_IFCHR: "char", stat.S_IFBLK: "block"}.get(stat.S_IFMT(facts.st_mode))
        return kind and f"{kind}/{os.major(facts.st_rdev)}:{os.minor(facts.st_rdev)}"

    def uevent_monitor(self, source: str) -> UeventMonitor:
        import pyudev  # slow to load, and most commands take no events

        monitor = pyudev.Monitor.from_netlink(pyudev.Context(), source=source)
        with suppress(OSError):  # needs CAP_NET_ADMIN
            monitor.set_receive_buffer_size(4 << 20)
        monitor.start()
        return cast(UeventMonitor, monitor)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_gone(error: OSError) -> bool:
    # ENODEV is what a file of a cgroup or device that has just been removed answers.
    return (
        isinstance(error, FileNotFoundError | NotADirectoryError | ProcessLookupError)
        or error.errno == errno.ENODEV
    )


def read_user_file(path: str, *, cure: str) -> bytes:
    """A file that a person named. It reads one byte past the limit, for the parser to refuse."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except (OSError, ValueError) as error:
        advice = "Run as root." if isinstance(error, PermissionError) else cure
        raise InputError(f"{path}: {getattr(error, 'strerror', error)}. {advice}") from None
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode) and path != os.devnull:
            raise InputError(f"{path}: not a regular file. {cure}")
        with open(descriptor, "rb", closefd=False) as file:
            return file.read(MAX_BYTES + 1)
    finally:
        os.close(descriptor)


def replace_file(path: str, data: bytes, *, mode: int = 0o644, durable: bool = True) -> None:
    """Write a whole file or, if interrupted, nothing."""
    folder, name = os.path.split(path)
    temporary = ""
    try:
        os.makedirs(folder, exist_ok=True)
        descriptor, temporary = tempfile.mkstemp(prefix=f".{name}.", dir=folder)
        with open(descriptor, "wb") as file:
            os.fchmod(descriptor, mode)
            file.write(data)
            file.flush()
            if durable:
                os.fsync(descriptor)
        os.replace(temporary, path)
    except OSError as error:
        with suppress(OSError):
            os.unlink(temporary)
        advice = " Run as root." if isinstance(error, PermissionError) else ""
        raise HostError(f"{path}: cannot write: {error.strerror}.{advice}") from None
