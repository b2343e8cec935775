"""Matmul against exact arithmetic, on every target."""

import itertools

import bfp
import numpy as np
import pytest
import reference
import samples
from machines import BETWEEN, LEVELS, on
from reference import DENSE, NAMED, Format, decode
from samples import spell, summable

KINDS = {**NAMED, **{name: name for name in DENSE}}
#: Each schedule and strip height, ragged N and K, and more than one chunk of K.
SHAPES = [(1, 37, 70), (3, 16, 32), (15, 33, 545), (35, 65, 129), (59, 7, 1000)]


def assert_exact(y, x, w):
    np.testing.assert_array_equal(y, decode(x) @ np.swapaxes(decode(w), -1, -2))


def assert_within_bound(y, x, w):
    a, b = decode(x), decode(w).T
    bound = a.shape[-1] * (2.0**-22 * (np.abs(a) @ np.abs(b)) + 2.0**-126)
    np.testing.assert_array_less(np.abs(y - a @ b), bound)


def check_pair(rng, x_kind, w_kind, target, packs):
    for m, n, k in SHAPES:
        x, w = summable(rng, x_kind, (m, k)), summable(rng, w_kind, (n, k))
        passed = w.pack(**on(target)) if packs and w_kind not in DENSE else w
        assert_exact(bfp.linear(x, passed, **on(target)), x, w)

    # Summable data leaves most codes out, so also pick every one from the weights.
    if w_kind not in DENSE:
        codes = np.flatnonzero(np.isfinite(w_kind.values))
        w = reference.make_tensor(
            w_kind, rng.choice(codes, (70, 64)), np.ones((70, -(-64 // w_kind.block)))
        )
        passed = w.pack(**on(target)) if packs else w
        for m in (1, 40):
            x = rng.standard_normal((m, 64), np.float32)
            x = x.astype(DENSE[x_kind]) if x_kind in DENSE else bfp.quantize(x, str(x_kind))
            assert_within_bound(bfp.linear(x, passed, **on(target)), x, w)


@pytest.mark.parametrize(("x_name", "w_name"), list(itertools.product(KINDS, KINDS)))
def test_every_pair_of_named_formats(x_name, w_name):
    """Each pair runs on two of the four levels, which take turns."""
    x_index, w_index = list(KINDS).index(x_name), list(KINDS).index(w_name)
    rng = np.random.default_rng([x_index, w_index])
    for turn in range(2):
        target = LEVELS[(x_index + w_index + 2 * turn) % 4]
        check_pair(rng, KINDS[x_name], KINDS[w_name], target, packs=(x_index // 2 + turn) % 2)


@pytest.mark.parametrize("target", LEVELS + BETWEEN)
@pytest.mark.parametrize("seed", range(6))
def test_random_pairs_of_formats(target, seed):
    rng = np.random.default_rng([seed, *target.encode()])
    x_kind, w_kind = samples.random_kind(rng), samples.random_kind(rng)
    if seed < 2:
        x_kind, w_kind = (
            reference.random_format(rng)._replace(element=str(rng.choice(["int8", "e2m1", "e2m3"])))
            for _ in range(2)
        )
    check_pair(rng, x_kind, w_kind, target, packs=seed % 2)


@pytest.mark.parametrize("target", LEVELS)
@pytest.mark.parametrize("seed", range(10))
def test_random_batches_axes_and_orientations(target, seed):
    rng = np.random.default_rng([seed, LEVELS.index(target)])
    batch = tuple(rng.integers(1, 4, rng.integers(3)))
    m, n, k = rng.choice([1, 2, 9, 41]), rng.choice([3, 32, 75]), rng.choice([5, 64, 301])
    transposed, dynamic = rng.random() < 0.5, rng.random() < 0.3
    w_shape = (*(batch if rng.random() < 0.6 else ()), *((n, k) if transposed else (k, n)))
    x = summable(rng, samples.random_kind(rng), (*batch, m, k), int(rng.integers(len(batch) + 2)))
    w = summable(rng, samples.random_kind(rng), w_shape, int(rng.integers(len(w_shape))))
    acc = summable(rng, str(rng.choice(list(DENSE))), (*batch, m, n))
    types = [spell(operand, dynamic) for operand in (x, w, acc)]
    source = samples.function(
        types,
        types[2],
        f"%r = bfp.matmul %a0, %a1 {'transpose_b' * transposed} acc(%a2 : {types[2]})"
        f" : {types[0]}, {types[1]} -> {types[2]}",
    )
    wanted = decode(x) @ (np.swapaxes(decode(w), -1, -2) if transposed else decode(w)) + decode(acc)
    np.testing.assert_array_equal(
        bfp.compile(source, **on(target)).f(x, w, acc), wanted.astype(acc.dtype)
    )


@pytest.mark.parametrize("target", LEVELS)
@pytest.mark.parametrize(
    ("activations", "weights"), [("mxint8", "mxfp4"), ("nvfp4", "nvfp4"), ("mxfp8", "mxfp6_e3m2")]
)
def test_quantizing_inside_the_kernel_changes_nothing(target, activations, weights):
    rng = np.random.default_rng(5)
    for m, n, k in SHAPES:
        x = rng.standard_normal((m, k), np.float32)
        w = bfp.quantize(rng.standard_normal((n, k), np.float32), weights)
        y = bfp.linear(x, w, activations=activations, **on(target))
        q = bfp.quantize(x, activations)
        np.testing.assert_array_equal(y, bfp.linear(q, w, **on(target)))
        assert_within_bound(y, q, w)


EXTREME_PAIRS = [
    ("mxint8", "mxfp4"),
    ("mxfp8_e5m2", "mxfp8_e4m3"),
    ("bf16", "mxfp8_e5m2"),
    ("f32", "mxfp6_e3m2"),
]


@pytest.mark.parametrize("target", LEVELS)
@pytest.mark.parametrize(("x_name", "w_name"), EXTREME_PAIRS)
def test_extreme_scales(target, x_name, w_name):
    """Operands at opposite ends of the range, whose products are moderate, tiny or huge."""
    rng = np.random.default_rng(6)
    exponents = [(-124, 127), (122, -125), (-60, -55), (60, 55), (-124, 10)]
    for (x_exponent, w_exponent), m in itertools.product(exponents, (1, 40)):
        x = (rng.integers(1, 5, (m, 64)) * 2.0**x_exponent).astype(np.float32)
        x = x.astype(DENSE[x_name]) if x_name in DENSE else bfp.quantize(x, x_name)
        format = NAMED[w_name]
        codes = rng.choice(np.flatnonzero((format.values >= 0.5) & (format.values <= 6)), (20, 64))
        w = reference.make_tensor(format, codes, np.full((20, 2), 2.0**w_exponent))
        assert_exact(bfp.linear(x, w, **on(target)), x, w)


@pytest.mark.parametrize("target", LEVELS)
@pytest.mark.parametrize(("x_name", "w_name"), EXTREME_PAIRS)
def test_nan_and_infinity_reach_exactly_their_results(target, x_name, w_name):
    rng = np.random.default_rng(7)
    format = NAMED[w_name]
    codes, scales = reference.get_codes(summable(rng, format, (40, 70))), np.ones((40, 3))
    scales[3, 2] = np.nan
    for row, code in enumerate(np.flatnonzero(~np.isfinite(format.values))):
        codes[5 + row, 7 * row] = code
    w = reference.make_tensor(format, codes, scales)
    for m in (2, 40):
        x = summable(rng, "f32", (m, 70))
        x[1, 69] = np.inf
        x = x.astype(DENSE[x_name]) if x_name in DENSE else bfp.quantize(x, x_name)
        with np.errstate(invalid="ignore"):
            wanted = (decode(x)[:, None] * decode(w)).sum(-1)
        np.testing.assert_array_equal(bfp.linear(x, w, **on(target)), wanted)


@pytest.mark.parametrize("target", LEVELS + BETWEEN)
@pytest.mark.parametrize(
    ("x_element", "w_element"), [("int8", "e2m1"), ("e2m1", "int8"), ("int8", "int8")]
)
def test_integer_sums_do_not_saturate(target, x_element, w_element):
    def extremes(format, rows):
        ends = [np.argmin(format.values), np.argmax(format.values)]
        return reference.make_tensor(
            format, np.repeat(np.resize(ends, rows)[:, None], 64, 1), np.ones((rows, 2))
        )

    w = extremes(Format(w_element), 2)
    for m in (2, 40):
        x = extremes(Format(x_element), m)
        assert_exact(bfp.linear(x, w, **on(target)), x, w)


@pytest.mark.parametrize("target", LEVELS)
def test_f32_activations_keep_all_their_bits(target):
    x = np.diag(np.random.default_rng(8).standard_normal(40, np.float32))
    w = bfp.quantize(np.ones((3, 40), np.float32), "mxfp6_e3m2")
    for rows in (x[:1], x):
        assert_exact(bfp.linear(rows, w, **on(target)), rows, w)


def test_many_blocks_of_rows_and_groups_of_panels():
    rng = np.random.default_rng(9)
    x, w = summable(rng, "f32", (601, 1000)), summable(rng, NAMED["mxfp4"], (300, 1000))
    assert_exact(bfp.linear(x, w), x, w)
    assert_exact(bfp.linear(x, w.pack()), x, w)


@pytest.mark.parametrize("m", [1, 7, 203, 530])
@pytest.mark.parametrize("activations", [None, "mxint8"])
def test_results_do_not_depend_on_the_number_of_threads(m, activations):
    rng = np.random.default_rng(10)
    x, w = rng.standard_normal((m, 2000), np.float32), rng.standard_normal((1100, 2000), np.float32)
    before, results = bfp.get_num_threads(), []
    for threads in (1, 2, 5):
        bfp.set_num_threads(threads)
        results.append(bfp.linear(x, bfp.quantize(w, "nvfp4").pack(), activations=activations))
    bfp.set_num_threads(before)
    for result in results[1:]:
        np.testing.assert_array_equal(result, results[0])


@pytest.mark.parametrize(("m", "n", "k"), [(0, 5, 40), (4, 0, 40), (4, 5, 0), (50, 5, 0)])
def test_empty_operands(m, n, k):
    w = bfp.quantize(np.ones((n, k), np.float32), "nvfp4")
    for weights in (w, w.pack()):
        y = bfp.linear(np.ones((m, k), np.float32), weights, np.full(n, 2, np.float32))
        np.testing.assert_array_equal(y, np.full((m, n), 2, np.float32), strict=True)


def test_bits_past_the_last_code_are_ignored():
    q = bfp.from_parts("mxfp4", (1, 1), np.array([[0x72]], np.uint8), np.array([[127]], np.uint8))
    assert bfp.linear(q, q) == bfp.linear(q, q.pack()) == 1


@pytest.mark.parametrize("target", LEVELS)
def test_epilogue_operands_broadcast(target):
    rng = np.random.default_rng(11)
    x, w = summable(rng, "f32", (2, 5, 40)), summable(rng, NAMED["mxfp4"], (19, 40))
    extras = [
        summable(rng, *spec)
        for spec in (("f16", (19,)), ("bf16", (2, 5, 1)), ("f32", (5, 19)), ("f32", (1,)))
    ]
    types = [spell(operand) for operand in (x, w, *extras)]
    body = f"""%r = bfp.matmul %a0, %a1 transpose_b : {types[0]}, {types[1]} -> tensor<2x5x19xf32>
      epilogue(%a2, %a3, %a4, %a5 : {", ".join(types[2:])}) {{
      ^bb0(%sum: f32, %bias: f32, %gain: f32, %residual: f32, %floor: f32):
        %0 = arith.addf %sum, %bias : f32
        %1 = arith.mulf %0, %gain : f32
        %2 = arith.subf %1, %residual : f32
        %3 = arith.maximumf %2, %floor : f32
        bfp.yield %3 : f32
      }}"""
    y = bfp.compile(samples.function(types, "tensor<2x5x19xf32>", body), **on(target)).f(
        x, w, *extras
    )
    bias, gain, residual, floor = map(decode, extras)
    np.testing.assert_array_equal(y, np.maximum((x @ decode(w).T + bias) * gain - residual, floor))
