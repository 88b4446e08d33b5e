"""Which kernels are not compiled. Each is built by itself, and a failure fails no installation."""

from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

PACKAGE = Path(__file__).parents[1]


def interpreted_kernels() -> list[str]:
    """A kernel is a module with a .pxd file beside it, as for setup.py."""
    return sorted(
        pxd.stem
        for pxd in PACKAGE.rglob("*.pxd")
        if not any(pxd.with_suffix(suffix).exists() for suffix in EXTENSION_SUFFIXES)
    )
