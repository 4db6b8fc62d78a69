"""Failures that reach the user as one line, never as a traceback."""


class HotplugError(Exception):
    """Something could not be done. The message says what, where, and the cure."""

    exit_code = 1

    def __init__(self, fact: str = "", *, cure: str = "") -> None:
        """A cure that is given apart ends the message, and `doctor` can show it by itself."""
        super().__init__(f"{fact} {cure}" if cure else fact)
        self.fact, self.cure = fact, cure


class InputError(HotplugError):
    """A file, flag or setting is wrong."""

    exit_code = 2


class FieldError(InputError):
    """A field of a file is wrong. `field` is its path, such as devices[0].count, or empty for the file."""

    def __init__(self, source: str, field: str, problem: str) -> None:
        super().__init__(": ".join(filter(None, (source, field, problem))))
        self.field, self.problem = field, problem


class NoKubeletError(HotplugError):
    """No kubelet runs on this machine."""
