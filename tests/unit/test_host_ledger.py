"""A host with 4 GiB free and a reserve of 2, whose figure follows a change only seconds later."""

from hotplug.resize.ledger import HostLedger

GIB, HOST = 1 << 30, ("rack", "host")


def claim(ledger, node, amount):
    return ledger.claim(HOST, node, int(amount * GIB), reserve=2 * GIB)


def reported(free):
    ledger = HostLedger()
    ledger.report(HOST, free * GIB, asked_at=0)
    return ledger


def test_growth_that_is_under_way_or_not_yet_reported_is_not_promised_again():
    ledger = reported(4)
    assert [claim(ledger, name, 1.5) for name in "ab"] == [True, False]
    ledger.settle(HOST, "a", int(1.5 * GIB), now=1)
    ledger.report(HOST, 4 * GIB, asked_at=9)
    assert [claim(ledger, "b", 1.5), claim(ledger, "c", 0.5)] == [False, True]


def test_growth_is_not_counted_twice_once_the_figure_shows_it():
    ledger = reported(4)
    assert claim(ledger, "a", 1)
    ledger.settle(HOST, "a", GIB, now=1)
    ledger.report(HOST, 3 * GIB, asked_at=2)
    assert claim(ledger, "b", 1)


def test_memory_that_was_given_back_counts_only_once_the_host_reports_it():
    ledger = reported(2)
    assert claim(ledger, "a", -1)
    ledger.settle(HOST, "a", -GIB, now=1)
    assert not claim(ledger, "b", 1)
    ledger.report(HOST, 3 * GIB, asked_at=2)
    assert claim(ledger, "b", 1)


def test_a_later_figure_has_the_last_word_and_an_earlier_one_has_none():
    ledger = reported(4)
    assert claim(ledger, "a", 2)
    ledger.settle(HOST, "a", 2 * GIB, now=1)
    ledger.report(HOST, 16 * GIB, asked_at=60)
    ledger.report(HOST, 2 * GIB, asked_at=59)
    assert ledger.free() == {HOST: 16 * GIB}
