"""Time against container count, as a small SVG with logarithmic axes."""

import math

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 560, 320, 64, 530, 44, 270


def plot(counts, lines):
    """`lines` maps a label to a Series of milliseconds for each count."""
    values = [value for line in lines.values() for series in line for value in series.values]
    ticks = [step * 10**power for power in range(7) for step in (1, 3)]
    low = max((tick for tick in ticks if tick <= min(values)), default=min(values))
    high = min(tick for tick in ticks if tick >= max(values))

    def x(count):
        return round(LEFT + 14 + (RIGHT - LEFT - 28) * math.log(count / counts[0], counts[-1] / counts[0]), 1)

    def y(milliseconds):
        return round(BOTTOM - (BOTTOM - TOP) * math.log(milliseconds / low, high / low), 1)

    def text(left, top, words, anchor="middle", colour="#333"):
        return f'<text x="{left}" y="{top}" text-anchor="{anchor}" fill="{colour}">{words}</text>'

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" '
        f'viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="12">',
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="#fff"/>',
        text(LEFT, 24, "Time to update every container: median and range", "start"),
        text((LEFT + RIGHT) / 2, BOTTOM + 38, "containers"),
        *(text(x(count), BOTTOM + 18, f"{count:,}") for count in counts),
    ]
    for tick in (tick for tick in ticks if low <= tick <= high):
        parts.append(f'<path d="M{LEFT} {y(tick)}H{RIGHT}" stroke="#ddd"/>')
        parts.append(text(LEFT - 6, y(tick) + 4, f"{tick} ms" if tick < 1000 else f"{tick // 1000} s", "end"))
    for place, ((label, line), colour) in enumerate(zip(lines.items(), ("#0b62c4", "#b45309"), strict=True)):
        points = " ".join(
            f"{x(count)},{y(series.median)}" for count, series in zip(counts, line, strict=True)
        )
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>')
        for count, series in zip(counts, line, strict=True):
            span = f"M{x(count)} {y(min(series.values))}V{y(max(series.values))}"
            parts.append(f'<path d="{span}" stroke="{colour}"/>')
            parts.append(f'<circle cx="{x(count)}" cy="{y(series.median)}" r="3" fill="{colour}"/>')
        top = BOTTOM - 30 + 17 * place
        parts.append(f'<path d="M{RIGHT - 170} {top - 4}h20" stroke="{colour}" stroke-width="2"/>')
        parts.append(text(RIGHT - 144, top, label, "start", colour))
    return "\n".join([*parts, "</svg>\n"])
