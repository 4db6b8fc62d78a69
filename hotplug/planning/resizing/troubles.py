"""A hypervisor's error, put into our own words.

Its text stays out of the cluster, as nobody knows what it holds. It only picks one of these sentences.
"""

import re

from hotplug.model.errors import InputError
from hotplug.model.vm import LoginRefusedError, MachineGoneError, SizeChangedError, UnfinishedError

_SILENT = "the hypervisor does not answer in time. Check its load, and the network to it."
_LOGIN = "the hypervisor refuses the login. Check the credentials in hypervisors.yaml."
_BY_KIND = {
    InputError: "its entry in hypervisors.yaml cannot be used. `hotplug machines` shows the field.",
    LoginRefusedError: _LOGIN,
    MachineGoneError: "the machine has stopped, or has moved to another host.",
    SizeChangedError: "something else has resized the machine at the same time.",
    UnfinishedError: "the change was asked for, and the hypervisor or the guest has not completed it.",
}
_BY_WORDS = {
    "certificate|host key": "the hypervisor's certificate or host key is not trusted.",
    "authenticat|unauthorized": _LOGIN,
    "permission|privilege|forbidden|denied|read.?only": "the hypervisor's user lacks a permission.",
    "timed? ?out|did not (end|answer)": _SILENT,
    "connect|unreachable|no route|resolve": "the hypervisor cannot be reached. Check the network to it.",
    "allocate memory|out of memory|insufficient|no space": "its host has too little memory, or other room.",
    r"\block|migrat|backup|snapshot": "the machine is locked, as it is for a backup or a migration.",
    "slots?\\b|exceed|maximum": "the machine is at a ceiling. `hotplug machines` shows how far it can go.",
    "licen[cs]": "the hypervisor's licence does not allow the change.",
    "unplug|guest": "the guest has not let a part go, or has not taken one.",
}
_OTHER = "the hypervisor has reported an error. Its words may hold a secret, so only hotplug's log has them."


def trouble_of(error: BaseException | None) -> str:
    """None stands for a call that hangs."""
    if error is None:
        return _SILENT
    for kind, sentence in _BY_KIND.items():
        if isinstance(error, kind):
            return sentence
    text = str(error).lower()
    return next((sentence for words, sentence in _BY_WORDS.items() if re.search(words, text)), _OTHER)
