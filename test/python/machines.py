"""The targets under test. One that this CPU cannot run is emulated."""

import functools

import bfp

LEVELS = ["generic", "avx2", "avx512", "avx10.2"]
#: CPUs between the levels, which `host` also serves.
BETWEEN = ["avx2,+avxvnni", "avx512,-avx512bf16", "avx2,+avx512f"]


@functools.cache
def on(target):
    """The keywords that run a call on `target`."""
    try:
        bfp.compile("", target=target)
    except bfp.Error:
        return {"target": target, "emulate": True}
    return {"target": target}
