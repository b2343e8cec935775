"""Checks the NVIDIA models against the formulas of the PTX ISA and against ml_dtypes."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from emulation import EmulatorError, assert_same_bits, pass_rows, random_bits
from gpu_kernels import NVIDIA, call_to_vector, shared_address
from narrow_types import DTYPES, ELEMENTS, Matrix, decode, encode, pack, ties_and_neighbors, width

LANES = np.arange(32, dtype=np.int32)
QUAD, MEMBER = LANES // 4, LANES % 4


def registers(codes: np.ndarray, container_bits: int) -> list[np.ndarray]:
    """The registers of A, from 16 rows, or of B, from 8."""
    words = pack(codes, container_bits).view(np.int32)
    return [
        words[QUAD + row, MEMBER + word]
        for word in range(0, words.shape[1], 4)
        for row in range(0, len(words), 8)
    ]


def accumulators(matrix: np.ndarray) -> np.ndarray:
    return np.stack([matrix[QUAD + 8 * (i // 2), 2 * MEMBER + i % 2] for i in range(4)], 1)


def run_mma(name: str, operands: list[np.ndarray], total: np.ndarray, scales=()) -> np.ndarray:
    inputs = [*operands, *accumulators(total).T, *scales]
    member = "float" if total.dtype == np.float32 else "i32"
    body = call_to_vector(f"@llvm.nvvm.mma.{name}({pass_rows(inputs)})", member, 4)
    return NVIDIA.run(body, accumulators(total), *inputs)


def scale_operands(rng, matrix: Matrix, byte: int, thread: int) -> list[np.ndarray]:
    """Every byte that the selectors do not pick is noise."""
    rows, count = np.arange(len(matrix.codes)), matrix.scale_codes.shape[1]
    lanes = 4 * (rows % 8) + thread * (len(rows) // 8) + rows // 8
    words = random_bits(rng, (32, 4), np.uint8)
    words[lanes, byte : byte + count] = matrix.scale_codes
    return [words.view(np.int32).ravel(), *(np.full(32, i, np.int16) for i in (byte, thread))]


SCALED = [("mxf8f6f4.scale.1x", 32, 32, a, b) for a, b in itertools.product(ELEMENTS, repeat=2)]
SCALED += [("mxf8f6f4", 32, 32, "e4m3", "e2m1"), ("mxf4nvf4.scale.4x", 64, 16, "e2m1", "e2m1")]
SCALED += [(k, 64, 32, "e2m1", "e2m1") for k in ("mxf4", "mxf4.scale.2x", "mxf4nvf4.scale.2x")]


@pytest.mark.parametrize(("kind", "depth", "block", "a_name", "b_name"), SCALED)
def test_block_scaled_mma(rng, kind, depth, block, a_name, b_name):
    turn = SCALED.index((kind, depth, block, a_name, b_name))
    a, b = Matrix.random(rng, a_name, 16, depth, block), Matrix.random(rng, b_name, 8, depth, block)
    operands = []
    for matrix, name in (a, a_name), (b, b_name):
        shift = 2 if name == "e2m1" and depth == 32 else 0
        operands += registers(matrix.codes << shift, 256 // depth)
    count = depth // block
    scales = scale_operands(rng, a, turn * count % 4, turn // 2 % 2)
    scales += scale_operands(rng, b, (turn + 1) * count % 4, turn // 3 % 4)
    total = rng.integers(-99, 99, (16, 8)).astype(np.float32)
    types = f"f32.{a_name}.{b_name}.f32.{'ue4m3' if block == 16 else 'ue8m0'}"
    actual = run_mma(f"block.scale.m16n8k{depth}.row.col.{kind}.{types}", operands, total, scales)
    np.testing.assert_array_equal(actual, accumulators(total + a.values @ b.values.T))


@pytest.mark.parametrize(
    ("code", "byte", "thread", "message"),
    [
        (0, 4, 0, "byte selector 4 must be a multiple of 1 below 4"),
        (0, 0, 2, "thread selector 2 must be below 2"),
        (0, LANES % 2, 0, "must be the same in every lane"),
        (0x40, 0, 0, "padding bits of the 6-bit element 0x40 must be zero"),
    ],
)
def test_undefined_mma_operands_are_refused(code, byte, thread, message):
    scales = [LANES, np.full(32, byte, np.int16), np.full(32, thread, np.int16)] * 2
    name = "block.scale.m16n8k32.row.col.mxf8f6f4.f32.e2m1.e2m1.f32.ue8m0"
    with pytest.raises(EmulatorError, match=message):
        run_mma(name, [np.full(32, code, np.int32)] * 6, np.zeros((16, 8), np.float32), scales)


@pytest.mark.parametrize(
    ("depth", "types", "a_name", "b_name"),
    [
        (8, "bf16", "bf16", "bf16"),
        (4, "tf32", "f32", "f32"),
        (16, "f32.e5m2.e4m3.f32", "e5m2", "e4m3"),
        (32, "kind.f8f6f4.f32.e3m2.e2m3.f32", "e3m2", "e2m3"),
        (32, "u8.s8", "u8", "i8"),
        (16, "satfinite.s8", "i8", "i8"),
    ],
)
def test_plain_mma(rng, depth, types, a_name, b_name):
    a, b = Matrix.random(rng, a_name, 16, depth), Matrix.random(rng, b_name, 8, depth)
    container_bits = 8 * a.codes.itemsize
    ignored = 0x1FFF if types == "tf32" else 0
    operands = registers(a.codes | ignored, container_bits) + registers(b.codes, container_bits)
    total = np.full((16, 8), 2**31 - 9, np.int32) if b_name == "i8" else np.ones((16, 8), "f4")
    expected = total + a.values @ b.values.T
    if b_name == "i8":
        limit = 2**31 - 1 if "satfinite" in types else None
        expected = expected.clip(0, limit).astype(np.int64).astype(np.int32)
    actual = run_mma(f"m16n8k{depth}.row.col.{types}", operands, total)
    np.testing.assert_array_equal(actual, accumulators(expected))


def load_matrices(form: str, count: int, rows: np.ndarray) -> np.ndarray:
    callee = f"@llvm.nvvm.ldmatrix.sync.aligned.{form}(ptr addrspace(3) %at)"
    load = call_to_vector(callee, "i32", count) if count > 1 else f"%y = call i32 {callee}"
    body = f"""{shared_address("at", "[16 x i8]", "%tid")}
      store <16 x i8> %x0, ptr addrspace(3) %at
      call void @llvm.nvvm.bar.warp.sync(i32 -1)
      {load}"""
    like = np.zeros((32, count) if count > 1 else 32, np.int32)
    return NVIDIA.run(body, like, rows.view(np.uint8)).reshape(32, count)


def distribute(matrices: np.ndarray) -> np.ndarray:
    """The registers that hold some matrices of 8 rows of 16 bytes, by lane."""
    return matrices.copy().view(np.int32).reshape(-1, 32).T


@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize("suffix", ["", ".trans"])
def test_matrix_load_and_store(rng, count, suffix):
    matrices = random_bits(rng, (4, 8, 8), np.uint16)
    expected = distribute(matrices.transpose(0, 2, 1) if suffix else matrices)[:, :count]
    form = f"m8n8.x{count}{suffix}.b16"
    np.testing.assert_array_equal(load_matrices(form, count, matrices.reshape(32, 8)), expected)

    inputs = list(expected.T)
    body = f"""{shared_address("at", "[16 x i8]", "%tid")}
      call void @llvm.nvvm.stmatrix.sync.aligned.{form}(ptr addrspace(3) %at, {pass_rows(inputs)})
      %y = load <8 x i16>, ptr addrspace(3) %at"""
    matrices[count:] = 0xFFFF
    rows = matrices.reshape(32, 8)
    np.testing.assert_array_equal(NVIDIA.run(body, rows, *inputs), rows)


@pytest.mark.parametrize(("field_bits", "form"), [(4, "b4x16_p64"), (6, "b6x16_p32")])
def test_padded_matrix_load(rng, field_bits, form):
    codes = rng.integers(0, 1 << field_bits, (32, 16), np.uint8)
    rows = random_bits(rng, (32, 16), np.uint8)
    rows[:, : 2 * field_bits] = pack(codes, field_bits)
    actual = load_matrices(f"m8n16.x4.b8x16.{form}", 4, rows)
    np.testing.assert_array_equal(actual, distribute(codes))


def test_async_copy_fills_with_zeros_and_reads_no_further(rng):
    rows, sizes = random_bits(rng, (32, 16), np.uint8), LANES % 17
    body = f"""{shared_address("at", "[16 x i8]", "%tid")}
      %isEmpty = icmp eq i32 %x1, 0
      %pointer = select i1 %isEmpty, ptr null, ptr %from0
      %source = addrspacecast ptr %pointer to ptr addrspace(1)
      call void @llvm.nvvm.cp.async.cg.shared.global.16.s(
          ptr addrspace(3) %at, ptr addrspace(1) %source, i32 %x1)
      call void @llvm.nvvm.cp.async.wait.all()
      %y = load <16 x i8>, ptr addrspace(3) %at"""
    expected = rows * (np.arange(16) < sizes[:, None])
    np.testing.assert_array_equal(NVIDIA.run(body, rows, rows, sizes), expected)


@pytest.mark.parametrize(
    ("mode", "control", "sources"),
    [
        ("idx", 0x1F, np.full(32, 3)),
        ("idx", 0x181F, LANES // 8 * 8 + 3),
        ("bfly", 0x1F, LANES ^ 3),
        ("up", 0, LANES - 3),
        ("up", 0x1800, np.where(LANES % 8 >= 3, LANES - 3, -1)),
        ("down", 0x181F, np.where(LANES % 8 < 5, LANES + 3, -1)),
    ],
)
def test_shuffle(mode, control, sources):
    body = f"""
      %pair = call {{i32, i1}} @llvm.nvvm.shfl.sync.{mode}.i32p(
          i32 -1, i32 %tid, i32 3, i32 {control})
      %value = extractvalue {{i32, i1}} %pair, 0
      %isInRange = extractvalue {{i32, i1}} %pair, 1
      %marked = add i32 %value, 100
      %y = select i1 %isInRange, i32 %value, i32 %marked"""
    expected = np.where(sources >= 0, sources, LANES + 100)
    np.testing.assert_array_equal(NVIDIA.run(body, LANES), expected)


QUARTER_MASKS = (0xFF << LANES.astype(np.uint32) // 8 * 8).astype(np.uint32)


@pytest.mark.parametrize(
    ("mode", "results"),
    [
        ("all", [0, 1, 0, 0]),
        ("any", [0, 1, 1, 1]),
        ("uni", [1, 1, 0, 0]),
        ("ballot", [0, 0xFF00, 0x50000, 0x70000000]),
    ],
)
def test_vote_within_member_masks(mode, results):
    call = f"@llvm.nvvm.vote.{mode}.sync(i32 %x0, i1 %aye)"
    body = "%aye = trunc i32 %x1 to i1\n" + (
        f"%y = call i32 {call}"
        if mode == "ballot"
        else f"%r = call i1 {call} %y = zext i1 %r to i32"
    )
    actual = NVIDIA.run(body, LANES, QUARTER_MASKS, 0x7005FF00 >> LANES)
    np.testing.assert_array_equal(actual, np.repeat(results, 8))


@pytest.mark.parametrize(
    ("name", "operation"),
    [
        ("add", np.add),
        ("and", np.bitwise_and),
        ("or", np.bitwise_or),
        ("xor", np.bitwise_xor),
        ("min", np.minimum),
        ("max", np.maximum),
        ("umin", np.minimum),
        ("umax", np.maximum),
    ],
)
def test_reduce_within_member_masks(rng, name, operation):
    values = random_bits(rng, (32,), np.uint32 if name.startswith("u") else np.int32)
    expected = operation.reduce(values.reshape(4, 8), 1, values.dtype).repeat(8)
    assert_same_bits(NVIDIA.call(f"redux.sync.{name}", values, values, QUARTER_MASKS), expected)


def test_byte_permutation(rng):
    sources, selectors = random_bits(rng, (256, 8), np.int8), rng.integers(0, 16, (256, 4))
    picked = np.take_along_axis(sources, selectors % 8, 1)
    expected = np.where(selectors < 8, picked, picked >> 7).view(np.int32).ravel()
    words = pack(selectors, 4).view(np.uint16).ravel().astype(np.int32)
    assert_same_bits(NVIDIA.call("prmt", expected, *sources.view(np.int32).T, words), expected)


def test_three_input_logic(rng):
    a, b, c = random_bits(rng, (3, 32), np.int32)
    table = (0xF0 & ~0xCC) ^ 0xAA
    body = f"""%y = call i32 asm "lop3.b32 $0, $1, $2, $3, {table};", "=r,r,r,r"(
        i32 %x0, i32 %x1, i32 %x2)"""
    assert_same_bits(NVIDIA.run(body, a, a, b, c), (a & ~b) ^ c)


def join(codes: np.ndarray, name: str) -> np.ndarray:
    """Pairs of codes, as an i16."""
    shift = 4 if name == "e2m1" else 8
    return codes[:, 0] | codes[:, 1].astype(np.uint16) << shift


def saturate(values: np.ndarray, name: str) -> np.ndarray:
    largest = float(ml_dtypes.finfo(DTYPES[name]).max)
    with np.errstate(invalid="ignore"):
        codes = encode(values.clip(-largest, largest), name)
    return np.where(np.isnan(values), (1 << (width(name) - 1)) - 1, codes).astype(codes.dtype)


@pytest.mark.parametrize("name", ELEMENTS)
def test_narrowing_from_f32_rounds_and_saturates(name):
    pairs = np.append(ties_and_neighbors(name), np.array([np.nan, 1], np.float32)).reshape(-1, 2)
    expected = join(saturate(pairs, name), name)
    intrinsic = f"ff.to.{name}x2.rn{'' if width(name) == 8 else '.satfinite'}"
    assert_same_bits(NVIDIA.call(intrinsic, expected, pairs[:, 1], pairs[:, 0]), expected)


@pytest.mark.parametrize("name", ["e4m3", "e5m2"])
def test_every_f16_narrows(name):
    pairs = np.arange(1 << 16, dtype=np.uint16).view(np.float16).reshape(-1, 2)
    expected = join(saturate(pairs, name), name)
    assert_same_bits(NVIDIA.call(f"f16x2.to.{name}x2.rn", expected, pairs), expected)


@pytest.mark.parametrize("name", [*ELEMENTS, "e8m0"])
def test_every_code_widens(name):
    codes = np.arange(1 << width(name), dtype=np.uint8).reshape(-1, 2)
    expected = decode(codes, name).astype(DTYPES["bf16" if name == "e8m0" else "f16"])
    intrinsic = "ue8m0x2.to.bf16x2" if name == "e8m0" else f"{name}x2.to.f16x2.rn"
    assert_same_bits(NVIDIA.call(intrinsic, expected, join(codes, name)), expected)


@pytest.mark.parametrize("name", ["f16", "bf16"])
def test_narrowing_to_16_bits(rng, name):
    pairs = rng.choice(ties_and_neighbors(name), (4096, 2))
    expected = encode(pairs, name).view(DTYPES[name])
    assert_same_bits(NVIDIA.call(f"ff2{name}x2.rn", expected, *pairs.T[::-1]), expected)


@pytest.mark.parametrize(("mode", "bias"), [("rna", 0x1000), ("rz", 0)])
def test_narrowing_to_tf32(rng, mode, bias):
    words = rng.normal(size=256).astype(np.float32).view(np.int32) & ~0x7FF
    expected = (words + bias) & ~0x1FFF
    assert_same_bits(NVIDIA.call(f"f2tf32.{mode}", expected, words.view(np.float32)), expected)


@pytest.mark.parametrize("mode", ["rz", "rp", "rz.satfinite", "rp.satfinite"])
def test_every_bf16_gives_its_exponent(mode):
    codes = np.arange(1 << 16, dtype=np.uint16).reshape(-1, 2)
    values = abs(decode(codes, "bf16"))
    with np.errstate(all="ignore"):
        exponents = (np.ceil if "rp" in mode else np.floor)(np.log2(values)) + 127
    exponents = np.nan_to_num(exponents.clip(0, 254 if "satfinite" in mode else 255), nan=255)
    expected = join(exponents.astype(np.uint8), "e8m0")
    pairs = codes.view(DTYPES["bf16"])
    assert_same_bits(NVIDIA.call(f"bf16x2.to.ue8m0x2.{mode}", expected, pairs), expected)
