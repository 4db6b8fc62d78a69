"""Failures that reach the user as one line, never as a traceback."""


class HotplugError(Exception):
    """Something could not be done. The message says what, where, and the cure."""

    exit_code = 1


class InputError(HotplugError):
    """A file, flag or setting is wrong."""

    exit_code = 2


class NoKubeletError(HotplugError):
    """No kubelet runs on this machine."""
