"""The device plugin's benchmark, as rows."""

from tests.bench import devices
from tests.bench.results import Row, Series, at_most, times_at_most


def measure(_programs):
    rows = []
    for result in devices.benchmark():
        label = f"A device's plug or unplug, to the kubelet, among {result.devices:,}"
        ours, bare = (
            Series.of_seconds(label, result.seconds),
            Series.of_seconds("a bare read", result.baseline),
        )
        bounded = result.devices <= devices.TARGET_COUNT
        rows.append(at_most(devices.TARGET_SECONDS * 1000, ours, bare) if bounded else Row(ours, bare))
    smaller, larger = devices.COUNTS[-2:]
    baseline = Series(f"{smaller:,}", rows[-2].measured.values, "ms")
    large = Series(f"{larger:,} devices against {smaller:,}", rows[-1].measured.values, "ms")
    return [*rows, times_at_most(devices.NOISE * larger / smaller, large, baseline)]
