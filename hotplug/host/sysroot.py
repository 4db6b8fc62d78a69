"""The one way to the machine's files, so that a capture or a simulated node can stand in for it."""

import errno
import os
import stat
from contextlib import suppress

from hotplug.model.documents import MAX_BYTES
from hotplug.model.errors import HotplugError, InputError

GENERATED = "/.sysroot"
"""In a generated tree, the files that stand in for system calls."""


class HostError(HotplugError):
    """The kernel's files could not be read or written."""


class Sysroot:
    """Plain strings and `os` calls throughout: pathlib would triple the cost of an idle second."""

    def __init__(self, root: str | os.PathLike[str] = "/") -> None:
        if not os.path.isdir(root):
            raise InputError(
                f"{root}: no such directory. --sysroot takes the folder that holds sys and proc."
            )
        self.root = os.path.abspath(root).rstrip("/")
        self.generated = bool(self.root) and os.path.isdir(self.root + GENERATED)

    def path(self, name: str) -> str:
        return self.root + name

    def exists(self, name: str) -> bool:
        return os.path.exists(self.root + name)

    def read(self, name: str) -> str:
        text = self.read_optional(name)
        if text is None:
            raise HostError(f"{self.path(name)}: no such file. Check that /sys and /proc are mounted there.")
        return text

    def read_optional(self, name: str, *, word: bool = False) -> str | None:
        """None if the file, or the process or device behind it, has gone."""
        try:
            return (read_word if word else read_text)(self.root + name)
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
            return os.listdir(self.root + directory)
        except OSError as error:
            if is_gone(error):
                return []
            raise HostError(f"{self.path(directory)}: {error.strerror}.") from None

    def write(self, name: str, text: str) -> None:
        try:
            write_text(self.root + name, text)
        except OSError as error:
            raise HostError(f"{self.path(name)}: cannot write {text}: {error.strerror}.") from error


def is_gone(error: OSError) -> bool:
    # ENODEV is what a file of a cgroup or device that has just been removed answers.
    return (
        isinstance(error, FileNotFoundError | NotADirectoryError | ProcessLookupError)
        or error.errno == errno.ENODEV
    )


def read_text(path: str, *, directory: int | None = None) -> str:
    descriptor = os.open(path, os.O_RDONLY, dir_fd=directory)
    try:
        data = b""
        while chunk := os.read(descriptor, 16384):
            data += chunk
    finally:
        os.close(descriptor)
    return data.decode(errors="replace").strip("\0 \n")


def read_word(path: str, *, directory: int | None = None) -> str:
    """A kernel file of one short value, which comes whole in one read."""
    descriptor = os.open(path, os.O_RDONLY, dir_fd=directory)
    try:
        return os.read(descriptor, 64).decode(errors="replace").strip("\0 \n")
    finally:
        os.close(descriptor)


def write_text(path: str, text: str, *, directory: int | None = None) -> None:
    """Write to a kernel file, which must exist."""
    descriptor = os.open(path, os.O_WRONLY | os.O_TRUNC, dir_fd=directory)
    try:
        os.write(descriptor, f"{text}\n".encode())
    finally:
        os.close(descriptor)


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
    temporary = os.path.join(folder, f".{name}.{os.urandom(6).hex()}")
    try:
        if not os.path.isdir(folder):
            os.makedirs(folder, exist_ok=True)
        # Not tempfile, which would double the time of a write that the Node waits for.
        descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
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
