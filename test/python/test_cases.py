"""Kinds of fault that other implementations have shipped, each on every path."""

import bfp
import numpy as np
import programs
import pytest
import reference
from machines import LEVELS, on
from reference import NAMED
from samples import spell

PATHS = [*LEVELS, "folder"]


def pad(values, dtype=np.float32, length=32):
    return np.pad(np.array([values], dtype), [(0, 0), (0, length - len(values))])


def evaluate(path, body, result, *values):
    if path == "folder":
        return programs.fold(body, result, *values)
    return programs.run(body, result, *values, **on(path))


def dequantize(path, q, dtype=np.float32):
    if path != "folder":
        return q.dequantize(dtype, **on(path))
    dense = spell(np.empty(q.shape, dtype))
    return evaluate(path, f"%r = bfp.dequantize %a0 : {spell(q)} to {dense}", dense, q)


def quantize(path, x, name, rule):
    if path != "folder":
        return bfp.quantize(x, name, rule=rule, **on(path))
    type = programs.spell_type(name, x.shape, 1)
    return evaluate(path, f"%r = bfp.quantize %a0 rule = {rule} : {spell(x)} to {type}", type, x)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    ("name", "code", "scale", "wanted"),
    [
        pytest.param("mxfp4", 3, 134, 192, id="large scale"),
        pytest.param("mxfp4", 3, 255, np.nan, id="NaN scale"),
        pytest.param("mxfp4", 2, 255, np.nan, id="NaN scale under one"),
        pytest.param("mxfp4", 3, 0, 1.5 * 2.0**-127, id="least scale"),
        pytest.param("nvfp4", 6, 0x3C, 6, id="float scale is no exponent"),
        pytest.param("mxfp4", 0xF2, 127, 1, id="low nibble first"),
    ],
)
def test_decoding(path, name, code, scale, wanted):
    codes, scales = pad([code], np.uint8, 8), np.array([[scale]], np.uint8)
    q = bfp.from_parts(name, (1, 16), codes, scales, 1 if name == "nvfp4" else None)
    np.testing.assert_equal(dequantize(path, q)[0, 0], np.float32(wanted))


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    ("name", "rule", "x", "scale", "wanted"),
    [
        pytest.param("mxfp4", "floor", [4, 1], 127, [4, 1], id="scale off by one"),
        pytest.param("mxfp4", "floor", [7.9999995], 127, [6], id="exponent through log2"),
        pytest.param("mxfp4", "floor", [1e-38], 0, [1.5 * 2.0**-127], id="scale byte wraps"),
        pytest.param("mxfp8", "floor", [500, 3], 127, [448, 3], id="overflow saturates"),
        pytest.param("mxfp8", "rceil", [500, 3], 128, [512, 3], id="overflow is avoided"),
        pytest.param("mxfp4", "floor", [6, -0.3, 1.25, 2.5, 5], 127, [6, -0.5, 1, 2, 4], id="ties"),
        pytest.param(
            "mxfp8",
            "floor",
            [256, 1.0625, 1.0625 + 2**-20],
            127,
            [256, 1, 1.125],
            id="one rounding",
        ),
        pytest.param("mxfp6_e2m3", "floor", [4, 0.375], 127, [4, 0.375], id="subnormal FP6"),
        pytest.param(
            "mxfp8",
            "floor",
            [256, 2**-10, 1.001 * 2**-10],
            127,
            [256, 0, 2**-9],
            id="subnormal FP8",
        ),
    ],
)
def test_encoding(path, name, rule, x, scale, wanted):
    q = quantize(path, pad(x), name, rule)
    assert q.scales.item() == scale
    np.testing.assert_array_equal(reference.decode(q), pad(wanted))


@pytest.mark.parametrize("path", PATHS)
def test_finite_f16_stays_finite(path):
    q = quantize(path, pad([60000], np.float16), "mxfp4", "even")
    assert dequantize(path, q, np.float16)[0, 0] == 65504


@pytest.mark.parametrize("target", LEVELS)
def test_padding_adds_nothing(target):
    ones = bfp.quantize(np.ones((1, 32)), "mxfp4")
    assert bfp.linear(ones, ones, **on(target)) == 32


def run_epilogue(target, sums, result, ops):
    body = f"""%r = bfp.matmul %a0, %a1 : tensor<1x1xf32>, {spell(sums)} -> {result} epilogue {{
      ^bb0(%x: f32):
        {ops}
        bfp.yield %y : f32
      }}"""
    return evaluate(target, body, result, np.ones((1, 1), np.float32), sums)


@pytest.mark.parametrize("target", LEVELS)
def test_padding_does_not_take_the_exponent(target):
    result = f"!bfp.tensor<1x3, {reference.Format('e2m1', 16)}>"
    ops = "%one = arith.constant 1.0 : f32\n%y = arith.divf %one, %x : f32"
    q = run_epilogue(target, pad([2, 4, 8], length=3), result, ops)
    np.testing.assert_array_equal(q.dequantize(), [[0.5, 0.25, 0.125]])


@pytest.mark.parametrize("target", LEVELS)
@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("maximumf", np.maximum),
        ("minimumf", np.minimum),
        ("maxnumf", np.fmax),
        ("minnumf", np.fmin),
    ],
)
def test_extremes_of_signed_values(target, op, function):
    sums = pad([-1, 3, -5, np.nan], length=4)
    ops = f"%two = arith.constant 2.0 : f32\n%y = arith.{op} %x, %two : f32"
    np.testing.assert_array_equal(run_epilogue(target, sums, spell(sums), ops), function(sums, 2))


@pytest.mark.parametrize("target", LEVELS)
def test_weights_packed_for_another_target_are_repacked(target):
    w = programs.random_tensor(np.random.default_rng(0), NAMED["mxfp4"], (40, 70), 1)
    for other in ("generic", "avx2", "avx512"):
        y = bfp.linear(np.eye(70), w.pack(**on(other)), **on(target))
        np.testing.assert_array_equal(y, reference.decode(w).T)
