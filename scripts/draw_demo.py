"""Draw docs/demo.svg from what `hotplug demo` prints on a terminal: python scripts/draw_demo.py"""

import contextlib
import html
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

COLUMNS, CHARACTER, ROW, MARGIN = 96, 7.8, 17, 18
STYLES = {
    "1": 'font-weight="bold"',
    "2": 'opacity=".6"',
    "32": 'fill="#7ee787"',
    "33": 'fill="#e3b341"',
}


def record() -> list[str]:
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "hotplug", "demo"]
    with subprocess.Popen(command, stdout=theirs, env=os.environ | {"COLUMNS": str(COLUMNS)}) as demo:
        os.close(theirs)
        output = b""
        with contextlib.suppress(OSError):  # How a terminal says that its program has ended.
            while data := os.read(ours, 4096):
                output += data
    if demo.returncode:
        sys.exit("The demo failed, so the picture is left as it was.")
    return ["\x1b[1m$ hotplug demo\x1b[0m", *output.decode().splitlines()]


def draw(lines: list[str]) -> str:
    texts, styles, widest = [], [], 0
    for row, line in enumerate(lines, 1):
        column, spans = 0, []
        for code, text in re.findall(r"\x1b\[(\d+)m|([^\x1b]+)", line):
            if code:
                styles = [] if code == "0" else [*styles, STYLES[code]]
                continue
            # Each run of words is placed by itself, since some viewers collapse spaces.
            for words in re.finditer(r"\S+( \S+)*", text):
                place = f'x="{MARGIN + (column + words.start()) * CHARACTER:.1f}"'
                spans.append(f"<tspan {' '.join([place, *styles])}>{html.escape(words[0])}</tspan>")
            column += len(text)
        widest = max(widest, column)
        if spans:
            texts.append(f'<text y="{MARGIN + row * ROW - 4}">{"".join(spans)}</text>')
    width, height = round(widest * CHARACTER) + 2 * MARGIN, len(lines) * ROW + 2 * MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" viewBox="0 0 {width} {height}"'
            ' font-family="DejaVu Sans Mono,Menlo,Consolas,monospace" font-size="13" fill="#e6edf3">',
            "<title>The output of hotplug demo</title>",
            f'<rect width="{width}" height="{height}" rx="8" fill="#0d1117"/>',
            *texts,
            "</svg>\n",
        ]
    )


if __name__ == "__main__":
    (Path(__file__).parent.parent / "docs/demo.svg").write_text(draw(record()), encoding="utf-8")
