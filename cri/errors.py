"""The one exception that the client raises."""

_LONGEST_DETAIL = 300


class CriError(Exception):
    """A call failed. `code` is the gRPC status name, such as UNAVAILABLE or DEADLINE_EXCEEDED."""

    def __init__(self, method: str, code: str, detail: str) -> None:
        printable = "".join(character if character.isprintable() else " " for character in detail)
        super().__init__(f"{method}: {code}: {' '.join(printable.split())[:_LONGEST_DETAIL]}")
        self.code = code

    @property
    def not_found(self) -> bool:
        """Whether the runtime said that it has no such container."""
        return self.code == "NOT_FOUND"
