"""Runs kernels that Triton compiled, so that the models meet code that we did not write."""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
from emulation import REPOSITORY, EmulatorError, emulate
from narrow_types import DTYPES, Matrix, decode, encode, pack, ties_and_neighbors, width

TRITON = Path(os.environ.get("BFP_TRITON_DIR", REPOSITORY / "build" / "triton"))
TARGETS = ["sm_120a", "gfx950"]
SIDE, DEPTH = 128, 512
POINTERS = {"f32": "*fp32", "f16": "*fp16", "bf16": "*bf16", "i8": "*i8", "e2m1": "*u8"}
POINTERS |= {"e4m3": "*fp8e4nv", "e5m2": "*fp8e5"}


@dataclass
class Matmul:
    target: str
    a: str
    b: str
    block: int
    #: Text that the IR must hold, lest a case stop covering what it is here for.
    uses: list[str]
    transpose_b: bool = True
    tile: int = 64
    step_depth: int = 128
    options: dict = field(default_factory=dict)

    def request(self) -> dict:
        scales = "*fp8e4nv" if self.block == 16 else "*u8"
        constants = {"depth": DEPTH, "tile": self.tile, "step_depth": self.step_depth}
        constants |= {"block": self.block, "transpose_b": self.transpose_b}
        return {
            "target": self.target,
            "kernel": "matmul",
            "types": [POINTERS[self.a], scales, POINTERS[self.b], scales, "*fp32"],
            "constants": constants | {"a_format": self.a, "b_format": self.b},
            "options": self.options,
        }

    def make_case(self, rng: np.random.Generator) -> tuple[list[np.ndarray], np.ndarray]:
        """The kernel's arguments and the exact product."""
        # Triton ignores the scales of a 16-bit operand.
        a = Matrix.random(rng, self.a, SIDE, DEPTH, self.block if width(self.a) <= 8 else 0)
        b = Matrix.random(rng, self.b, SIDE, DEPTH, self.block)
        b_bytes = pack(b.codes if self.transpose_b else b.codes.T, width(self.b))
        out = np.zeros((SIDE, SIDE), np.float32)
        arrays = [pack(a.codes, width(self.a)), a.scale_codes, b_bytes, b.scale_codes, out]
        return arrays, a.values @ b.values.T


SMALL_TILE = {"matrix_instr_nonkdim": 16}
DIRECT = {"direct": True, "num_stages": 3}
MATMULS = {
    "sm_120a-mxfp4": Matmul("sm_120a", "e2m1", "e2m1", 32, ["2X", "cp.async.cg"], tile=128),
    "sm_120a-mxfp8": Matmul("sm_120a", "e4m3", "e5m2", 32, ["kind::mxf8f6f4"]),
    "sm_120a-mixed": Matmul("sm_120a", "e4m3", "e2m1", 32, ["prmt", "f16x2.e4m3x2"]),
    "sm_120a-nvfp4": Matmul("sm_120a", "e2m1", "e2m1", 16, ["4X", "cp.async.ca"]),
    "sm_120a-bf16": Matmul("sm_120a", "bf16", "bf16", 0, ["m16n8k16", "ldmatrix"]),
    "sm_120a-f16": Matmul("sm_120a", "f16", "f16", 0, ["trans.b16"], transpose_b=False),
    "sm_120a-tf32": Matmul("sm_120a", "f32", "f32", 0, ["tf32.tf32"], step_depth=32),
    "sm_120a-fp8": Matmul("sm_120a", "e4m3", "e5m2", 0, ["f32.e4m3.e5m2.f32"]),
    "sm_120a-i8": Matmul("sm_120a", "i8", "i8", 0, ["s8.s8"]),
    "gfx950-mxfp4": Matmul("gfx950", "e2m1", "e2m1", 32, ["scale.f32.32x32x64"], tile=128),
    "gfx950-mxfp8": Matmul("gfx950", "e4m3", "e5m2", 32, ["scale.f32.32x32x64"]),
    "gfx950-mixed": Matmul("gfx950", "e4m3", "e2m1", 32, ["scale.f32.32x32x64"]),
    "gfx950-mixed-buffers": Matmul(
        "gfx950",
        "e2m1",
        "e5m2",
        32,
        ["scale.f32.16x16x128", "buffer.load.lds", "bpermute"],
        options=SMALL_TILE | DIRECT | {"buffers": True},
    ),
    "gfx950-mxfp4-direct": Matmul(
        "gfx950",
        "e2m1",
        "e2m1",
        32,
        ["scale.f32.16x16x128", "global.load.lds"],
        options=SMALL_TILE | DIRECT,
    ),
    "gfx950-bf16-by-mxfp4": Matmul("gfx950", "bf16", "e2m1", 32, ["scalef32.pk.bf16.fp4"]),
    "gfx950-bf16": Matmul("gfx950", "bf16", "bf16", 0, ["32x32x16.bf16"]),
    "gfx950-f16": Matmul(
        "gfx950", "f16", "f16", 0, ["16x16x32.f16", "tr16"], transpose_b=False, options=SMALL_TILE
    ),
    "gfx950-f32": Matmul(
        "gfx950", "f32", "f32", 0, ["16x16x4f32"], step_depth=32, options=SMALL_TILE
    ),
    "gfx950-fp8": Matmul("gfx950", "e4m3", "e5m2", 0, ["32x32x16.fp8.bf8"], step_depth=16),
    "gfx950-fp8-zero-scales": Matmul("gfx950", "e4m3", "e5m2", 0, ["i32 0, i32 0, i32 0, i32 0)"]),
    "gfx950-i8": Matmul("gfx950", "i8", "i8", 0, ["32x32x32.i8", "tr8"], transpose_b=False),
}
#: Triton 3.6.0 swaps this MFMA's operands but not their types: triton-lang/triton#9567.
MISCOMPILED = "gfx950-fp8"

OTHERS = {
    "sum": ("sum_rows", ["*fp32", "*fp32"], {"height": 4, "width": 256}),
    "short-sum": ("sum_rows", ["*i32", "*i32"], {"height": 16, "width": 128}),
    "prefix": ("prefix_sums", ["*i32", "*i32"], {"count": 2048}),
    "narrow": ("convert", ["*fp32", "*fp8e4nv", "i32"], {"tile": 1024}),
    "widen": ("convert", ["*fp8e4nv", "*fp16", "i32"], {"tile": 1024}),
}


@pytest.fixture(scope="module")
def kernels(tmp_path_factory: pytest.TempPathFactory) -> dict[str, dict]:
    if not (TRITON / "triton").is_dir():
        pytest.fail(f"no Triton here: pip install --no-deps --target {TRITON} triton==3.6.0")
    requests = {name: matmul.request() for name, matmul in MATMULS.items()}
    for target in TARGETS:
        for name, (kernel, types, constants) in OTHERS.items():
            request = {"kernel": kernel, "types": types, "constants": constants, "options": {}}
            requests[f"{target}-{name}"] = request | {"target": target}
    home = tmp_path_factory.mktemp("triton")
    output = subprocess.check_output(
        [sys.executable, Path(__file__).with_name("triton_kernels.py")],
        input=json.dumps(requests).encode(),
        env=os.environ | {"PYTHONPATH": str(TRITON), "TRITON_HOME": str(home)},
    )
    return json.loads(output)


def launch(kernel: dict, arguments: list, grid: str = "1", seed: int = 0) -> None:
    options = [f"--entry={kernel['entry']}", f"--shared={kernel['shared_bytes']}"]
    options += [f"--grid={grid}", f"--workgroup={kernel['threads']}", f"--seed={seed}"]
    # Triton appends two pointers to scratch memory, which these kernels do not use.
    emulate(kernel["ir"], [*arguments, 0, 0], *options)


def multiply(kernel: dict, matmul: Matmul, arrays: list[np.ndarray], seed: int = 0) -> np.ndarray:
    launch(kernel, arrays, f"{SIDE // matmul.tile},{SIDE // matmul.tile}", seed)
    return arrays[-1]


def edit(kernel: dict, pattern: str, replacement: str) -> dict:
    ir, count = re.subn(pattern, replacement, kernel["ir"])
    assert count
    return kernel | {"ir": ir}


@pytest.mark.parametrize(("seed", "name"), list(enumerate(sorted(MATMULS.keys() - {MISCOMPILED}))))
def test_product_is_exact(kernels, rng, seed, name):
    assert [text for text in MATMULS[name].uses if text not in kernels[name]["ir"]] == []
    arrays, expected = MATMULS[name].make_case(rng)
    np.testing.assert_array_equal(multiply(kernels[name], MATMULS[name], arrays, seed), expected)


def test_known_fault_in_triton_shows_and_its_fix_cures_it(kernels, rng):
    kernel, matmul = kernels[MISCOMPILED], MATMULS[MISCOMPILED]
    arrays, expected = matmul.make_case(rng)
    assert (multiply(kernel, matmul, arrays) != expected).mean() > 0.9
    fixed = edit(kernel, r"x16\.fp8\.bf8", "x16.bf8.fp8")
    np.testing.assert_array_equal(multiply(fixed, matmul, arrays), expected)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("name", "dtype"), [("sum", np.float32), ("short-sum", np.int32)])
def test_sums_across_lanes(kernels, rng, target, name, dtype):
    matrix = rng.integers(-999, 999, list(OTHERS[name][2].values())).astype(dtype)
    out = np.zeros(len(matrix), dtype)
    launch(kernels[f"{target}-{name}"], [matrix, out])
    np.testing.assert_array_equal(out, matrix.sum(1))


@pytest.mark.parametrize("target", TARGETS)
def test_prefix_sums(kernels, rng, target):
    values = rng.integers(-999, 999, 2048, np.int32)
    out = np.zeros_like(values)
    launch(kernels[f"{target}-prefix"], [values, out])
    np.testing.assert_array_equal(out, values.cumsum())


@pytest.mark.parametrize("target", TARGETS)
def test_conversions_keep_their_order(kernels, target):
    values = ties_and_neighbors("e4m3")
    values = np.resize(values[abs(values) <= 448], 1600)
    codes, halves = np.zeros(len(values), np.uint8), np.zeros(len(values), DTYPES["f16"])
    narrow = kernels[f"{target}-narrow"]
    if target == "gfx950":
        # The overflow mode has no model, and no value here overflows.
        narrow = edit(narrow, ".* call void .*s.setreg.*", "")
    launch(narrow, [values, codes, len(values)], grid="2")
    np.testing.assert_array_equal(codes, encode(values, "e4m3"))
    launch(kernels[f"{target}-widen"], [codes, halves, len(values)], grid="2")
    np.testing.assert_array_equal(halves, decode(codes, "e4m3"))


@pytest.mark.parametrize(
    ("name", "shuffle"),
    [
        ("sm_120a-nvfp4", "nvvm.shfl.sync.bfly.i32(i32 -1, i32 {}, i32 4, i32 31)"),
        ("gfx950-mixed", "amdgcn.ds.swizzle(i32 {}, i32 1055)"),
    ],
    ids=TARGETS,
)
def test_scale_from_the_wrong_lane_changes_the_product(kernels, rng, name, shuffle):
    """On both vendors the last operand of the matrix instruction holds the scales of B."""
    arrays, expected = MATMULS[name].make_case(rng)
    call = r"(%(\d+) = tail call .*(?:block_scale|mfma\.scale).*), i32 (%\d+)\)"
    shuffled = r"%wrong\2 = call i32 @llvm." + shuffle.format(r"\3") + r"\n\1, i32 %wrong\2)"
    wrong = multiply(edit(kernels[name], call, shuffled), MATMULS[name], arrays)
    assert (wrong != expected).mean() > 0.9


@pytest.mark.parametrize(
    ("name", "dropped", "message"),
    [
        ("sm_120a-nvfp4", "nvvm.barrier", "race on shared byte"),
        ("sm_120a-nvfp4", "cp.async.wait.group", "started a copy to it, and no wait follows"),
        ("gfx950-mixed", "s.barrier", "race on shared byte"),
        ("gfx950-mixed", "s.waitcnt", "wrote it, and no wait and barrier follow"),
        ("gfx950-mxfp4-direct", r"s.waitcnt\(i32 -", "started a copy to it, and no wait follows"),
    ],
)
def test_missing_synchronization_is_caught(kernels, rng, name, dropped, message):
    arrays, _ = MATMULS[name].make_case(rng)
    with pytest.raises(EmulatorError, match=message):
        multiply(edit(kernels[name], f".* call void .*{dropped}.*", ""), MATMULS[name], arrays)


@pytest.mark.parametrize("name", ["sm_120a-nvfp4", "gfx950-mixed", "gfx950-mixed-buffers"])
def test_load_past_the_end_is_caught(kernels, rng, name):
    arrays, _ = MATMULS[name].make_case(rng)
    arrays[2] = arrays[2].ravel()[:-1]
    with pytest.raises(EmulatorError, match=r"out-of-bounds load of 16 bytes .* of buffer 2"):
        multiply(kernels[name], MATMULS[name], arrays)
