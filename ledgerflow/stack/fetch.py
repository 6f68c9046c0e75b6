"""A script that installs one conda-forge package: fetch.py SPEC PREFIX DOWNLOADS MARKER."""

import asyncio
import sys
from pathlib import Path

import rattler


async def fetch(spec: str, prefix: Path, downloads: Path, marker: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, target_prefix=prefix, cache_dir=downloads / "packages", show_progress=False)
    marker.touch()


if __name__ == "__main__":
    try:
        asyncio.run(fetch(sys.argv[1], *map(Path, sys.argv[2:])))
    except Exception as error:
        sys.exit(" ".join(str(error).split()))
