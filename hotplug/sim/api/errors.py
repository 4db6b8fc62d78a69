"""Refusals, in the API server's own form."""

from typing import Any

Json = dict[str, Any]

_REASONS = {
    400: "BadRequest",
    401: "Unauthorized",
    403: "Forbidden",
    404: "NotFound",
    405: "MethodNotAllowed",
    409: "Conflict",
    410: "Expired",
    415: "UnsupportedMediaType",
    422: "Invalid",
    429: "TooManyRequests",
    503: "ServiceUnavailable",
    504: "Timeout",
}


class ApiError(Exception):
    def __init__(self, code: int, message: str, *, retry_after: int = 0, cause: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.retry_after = retry_after
        self.status: Json = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure"}
        self.status |= {"message": message, "reason": _REASONS.get(code, "InternalError"), "code": code}
        if retry_after:
            self.status["details"] = {"retryAfterSeconds": retry_after}
        if cause:
            self.status["details"] = {"causes": [{"reason": cause, "message": message}]}
