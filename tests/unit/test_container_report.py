import math

from hotplug.host.clock import Clock
from hotplug.host.sysroot import Sysroot
from hotplug.model.node import Reason
from hotplug.reconcile.containers.report import ContainerReporter
from hotplug.reconcile.records import Records


def test_a_slow_pass_is_reported_only_until_it_has_published_so_that_none_need_follow_it(tmp_path):
    records = Records(Sysroot(tmp_path))
    reporter = ContainerReporter(records, Clock(), grace=0)

    def reasons_after_a_complaint():
        reporter.publish_no_pass("boot", "it stands still.", since=-math.inf)
        return [each.reason for each in records.container_report.load("boot").problems]

    reporter.await_pass()
    assert reasons_after_a_complaint() == [Reason.CONTAINERS_UNCHECKED]
    reporter.publish("boot", [], [], seen_at=0)
    assert reasons_after_a_complaint() == []
