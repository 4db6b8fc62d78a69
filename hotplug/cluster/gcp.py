"""A kubeconfig's GCP `auth-provider`, through the kubernetes package."""

import logging
import threading
from concurrent.futures import Future
from datetime import datetime

from kubernetes.client import Configuration
from kubernetes.config.kube_config import KubeConfigLoader

from hotplug.cluster.kubeconfig import Entry
from hotplug.model.errors import InputError

_TIMEOUT = 30

# The loader logs its failures, which may quote a secret, to the root logger.
logging.getLogger().addHandler(logging.NullHandler())


def log_in(user: Entry) -> tuple[str | None, datetime | None]:
    """The Authorization header, and when it expires."""
    document = {
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": {}}],
        "users": [{"name": "only", "user": {"auth-provider": user.fields["auth-provider"]}}],
    }
    loader, found = KubeConfigLoader(document, active_context="only"), Configuration()
    result: Future[None] = Future()

    def load() -> None:
        try:
            result.set_result(loader.load_and_set(found))
        except Exception as error:
            result.set_exception(error)

    # In a thread, as the loader gives a provider no deadline.
    threading.Thread(target=load, daemon=True).start()
    try:
        result.result(_TIMEOUT)
    except TimeoutError:
        raise InputError(
            f"{user.path}: users.user.auth-provider: no answer in {_TIMEOUT} s. Try kubectl with it."
        ) from None
    return next(iter(found.api_key.values()), None), getattr(loader, "expiry", None)
