"""What the drivers that speak HTTPS share."""

import ssl

from hotplug.model.errors import InputError
from hotplug.model.text import printable
from hotplug.resize.config import HttpsEntry


def tls_context(entry: HttpsEntry) -> ssl.SSLContext:
    """It checks the chain and the name, and does so alike in every release of Python.

    From 3.13 on, the default context also demands a key usage of each CA, which Proxmox's own lacks.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # so that ca_file may be the host's certificate
    if not entry.verify_tls:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    elif not entry.ca_file:
        context.load_default_certs()
    else:
        try:
            context.load_verify_locations(entry.ca_file)
        except (OSError, ValueError) as error:
            cause = "It holds no certificate" if isinstance(error, ssl.SSLError) else _innermost(error)
            raise InputError(f"ca_file: {entry.ca_file}: {_text(cause)}. Name a PEM file.") from None
    return context


def unreachable(entry: HttpsEntry, error: BaseException, secret: str) -> str:
    """Why a call got no answer. An HTTP library's own text is full of class names and addresses."""
    cause, cure = _innermost(error), ""
    if isinstance(cause, ssl.SSLCertVerificationError):
        cure = " Name its CA with ca_file."
        if entry.ca_file:
            cure = " Check that ca_file has its CA, and that `host` is a name in its certificate."
    return f"cannot reach {entry.host}: {shown(_text(cause), secret)}.{cure}"


def shown(text: object, secret: str) -> str:
    """A server's words, fit to be part of a message."""
    return printable(" ".join(str(text).replace(secret, "***").split()), 300).rstrip(".")


def _innermost(error: BaseException) -> BaseException:
    while inner := error.__cause__ or error.__context__:
        error = inner
    return error


def _text(error: object) -> str:
    return str(getattr(error, "verify_message", None) or getattr(error, "strerror", None) or error)
