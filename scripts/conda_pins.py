"""Write conda-pins.txt again: the newest versions of what the bundle and the image take from conda-forge."""

import json
import tempfile
from pathlib import Path

import bundle
import image_files

lines = ["# Written by `nox -s lock -- --upgrade`."]
for section, wanted in {"python": [f"python={bundle.PYTHON}"], "base": image_files.BASE}.items():
    with tempfile.TemporaryDirectory() as scratch:
        packages = [each.format(platform=bundle.CONDA_PLATFORM) for each in wanted]
        for file in sorted(
            bundle.conda_create(Path(scratch, "env"), packages, home="/usr").glob("conda-meta/*.json")
        ):
            record = json.loads(file.read_text())
            name = record["name"].replace(bundle.CONDA_PLATFORM, "{platform}")
            lines.append(f"{section} {name}=={record['version']}")
bundle.CONDA_PINS.write_text("\n".join(lines) + "\n")
