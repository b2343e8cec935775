"""Counts the instructions in the main loops of bfp's and Triton's GPU kernels. Nothing is timed."""

import itertools
import json
import math
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from disassembly import count_others_per_megaflop, disassemble, find_main_loop

SIZE = 4096
PAIRS = [
    ("mxfp4", "mxfp4"),
    ("mxfp8", "mxfp8"),
    ("mxfp8", "mxfp4"),
    ("nvfp4", "nvfp4"),
    ("bf16", "mxfp4"),
]
HEADER = [
    "Target",
    "Operands",
    "M",
    "Spills",
    "Bank conflicts",
    "bfp",
    "Triton",
    "Ratio",
    "Triton's best",
]

#: Triton's (tile, warps, stages) by target and M. Those of its tutorial come first.
TRITON_TILES = {
    ("sm_120a", SIZE): [
        ((128, 256, 256), 4, 4),
        ((128, 256, 128), 4, 4),
        ((128, 256, 128), 8, 2),
        ((128, 128, 256), 4, 2),
        ((128, 128, 128), 4, 3),
        ((128, 128, 128), 8, 3),
    ],
    ("gfx950", SIZE): [
        ((128, 128, 256), 8, 2),
        ((128, 128, 256), 4, 2),
        ((256, 256, 256), 8, 2),
        ((256, 256, 128), 8, 2),
        ((128, 128, 128), 4, 2),
    ],
    ("sm_120a", 16): [((16, 32, 512), 4, 3), ((16, 64, 256), 4, 3), ((16, 128, 256), 4, 3)],
    ("gfx950", 16): [((16, 32, 512), 2, 2), ((16, 64, 512), 4, 2), ((16, 128, 256), 4, 2)],
}
BUILD = Path(__file__).parents[1] / "build"


def compile_file(folder: Path, source: str, target: str, kind: str = "binary") -> Path:
    command = ["bfp-compile", f"--target={target}", f"--emit={kind}", "-o", str(folder / kind)]
    subprocess.run(command, input=source.encode(), check=True)
    return folder / kind


def spell_matmul(
    name: str, left: object, right: object, m: int | str, n: int | str, k: int | str
) -> str:
    """`left` is a dense type or a format, `right` is a format, and a size may be "?"."""
    is_dense = left in ("f32", "bf16", "f16")
    x = f"tensor<{m}x{k}x{left}>" if is_dense else f"!bfp.tensor<{m}x{k}, {left}>"
    w, y = f"!bfp.tensor<{n}x{k}, {right}>", f"tensor<{m}x{n}xf32>"
    return f"""func.func @{name}(%x: {x}, %w: {w}) -> {y} {{
      %y = bfp.matmul %x, %w transpose_b : {x}, {w} -> {y}
      return %y : {y}
    }}"""


def compile_ours(
    folder: Path, target: str, x: str, w: str, m: int, n: int, k: int
) -> dict[str, Any]:
    """Writes `folder`/binary and `folder`/llvm, and returns the kernel's entry of the manifest."""
    for kind in ("binary", "llvm"):
        compile_file(folder, spell_matmul("f", x, w, m, n, k), target, kind)
    kernel: dict[str, Any] = json.loads((folder / "binary.json").read_text())["kernels"][0]
    return kernel


def count_bank_conflicts(folder: Path, kernel: dict[str, Any]) -> int:
    """Emulates one workgroup on zeros, and counts the conflicts inside any of its loops."""
    files = []
    for argument in kernel["arguments"]:
        files.append(folder / argument["name"])
        with files[-1].open("wb") as file:
            file.truncate(
                math.prod(argument["shape"]) * int(re.sub(r"\D", "", argument["item"])) // 8
            )
    options = [
        f"--entry={kernel['name']}",
        f"--workgroup={kernel['threads']}",
        f"--shared={kernel['shared_bytes']}",
    ]
    command = ["bfp-emulate", str(folder / "llvm"), *options, *map(str, files)]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    rows = (map(int, line.split()[:3]) for line in report.splitlines()[1:])
    return sum(conflicts for _, conflicts, loop_depth in rows if loop_depth)


def find_tritons_best(target: str, x: str, w: str, m: int) -> tuple[float, str]:
    """The fewest instructions among the configurations that fit, spill nothing and use MMA."""
    configurations = {}
    loads = [(False, False), (True, False)] + [(True, True)] * (target == "sm_120a")
    for (tile, warps, stages), (shuffled, tma) in itertools.product(TRITON_TILES[target, m], loads):
        label = f"{'x'.join(map(str, tile))}, {warps} warps, {stages} stages"
        label += ", shuffled" * shuffled + ", TMA" * tma
        configurations[f"{target} {x} {w} {m}: {label}"] = {
            "target": target,
            "x": x,
            "w": w,
            "m": m,
            "size": SIZE,
            "tile": tile,
            "warps": warps,
            "stages": stages,
            "shuffled": shuffled,
            "tma": tma,
        }

    cache = BUILD / "triton-binaries"
    cache.mkdir(exist_ok=True)
    missing = [item for item in configurations.items() if not (cache / item[0]).exists()]
    subprocess.run(
        [sys.executable, Path(__file__).with_name("triton_peer.py"), cache],
        input=json.dumps(missing).encode(),
        env=os.environ | {"PYTHONPATH": str(BUILD / "triton")},
        stdout=sys.stderr,
        check=True,
    )
    counts = [(math.inf, "none qualifies")]
    for name in configurations:
        instructions = disassemble(cache / name, target) if (cache / name).stat().st_size else []
        if (loop := find_main_loop(instructions)) and not any(each.spills for each in loop):
            counts.append((count_others_per_megaflop(loop), name.partition(": ")[2]))
    return min(counts)


def rows() -> Iterator[list[object]]:
    for (target, m), (x, w) in itertools.product(TRITON_TILES, PAIRS):
        with tempfile.TemporaryDirectory() as name:
            kernel = compile_ours(Path(name), target, x, w, m, SIZE, SIZE)
            instructions = disassemble(Path(name, "binary"), target)
            conflicts = count_bank_conflicts(Path(name), kernel)
        ours = count_others_per_megaflop(find_main_loop(instructions))
        theirs, label = find_tritons_best(target, x, w, m)
        against = [f"{theirs:.0f}", f"{ours / theirs:.2f}"] if theirs < math.inf else ["", ""]
        spills = sum(each.spills for each in instructions)
        yield [target, f"{x} x {w}", m, spills, conflicts, f"{ours:.0f}", *against, label]
