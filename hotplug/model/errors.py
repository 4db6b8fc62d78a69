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


class NoKubeletError(HotplugError):
    """No kubelet runs on this machine."""
