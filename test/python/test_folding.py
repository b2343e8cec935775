"""The constant folder gives the kernels' bits. test_rearranging.py also folds each of its ops."""

import itertools

import bfp
import numpy as np
import pytest
import reference
import samples
from programs import assert_same_tensor, fold, random_tensor, run
from reference import DENSE, SCALES, Format
from samples import spell

CHOICES = [
    (scale, rule, rounding)
    for scale in ("e8m0", "float")
    for rule, rounding in itertools.product(
        Format("e2m1", scale=scale).rules, ["nearest_even", "toward_zero", "stochastic"]
    )
]


@pytest.mark.parametrize(("scale", "rule", "rounding"), CHOICES)
def test_quantize(scale, rule, rounding):
    rng = np.random.default_rng(CHOICES.index((scale, rule, rounding)))
    scale = scale if scale in SCALES else str(rng.choice(["e4m3", "bf16", "f32"]))
    format, axis = reference.random_format(rng)._replace(scale=scale), int(rng.integers(-1, 3))
    dtype = DENSE[rng.choice(list(DENSE))]
    x = np.concatenate([samples.awkward_values(rng, (3, 9, 70), dtype) for _ in range(4)])
    seed = -5 if rounding == "stochastic" else None
    q = bfp.quantize(x, str(format), axis, rule, rounding=rounding, seed=seed)
    clauses = f"rule = {rule} rounding = {rounding} {'seed(%a1)' if seed else ''}"
    body = f"%r = bfp.quantize %a0 {clauses} : {spell(x)} to {spell(q)}"
    assert_same_tensor(fold(body, spell(q), x, seed or 0), q)


@pytest.mark.parametrize("scale", SCALES)
def test_quantize_under_any_given_scales(scale):
    rng = np.random.default_rng(1)
    format = Format("e2m3", 8, scale, has_tensor_scale=True)
    x = rng.standard_normal((256, 8), np.float32)
    # The top byte runs through zero, negative, infinite and NaN scales.
    itemsize = np.dtype(SCALES[scale]).itemsize
    bits = np.arange(256, dtype=f"u{itemsize}")[:, None]
    scales = bits if itemsize == 1 else (bits << (8 * itemsize - 9)).view(SCALES[scale])
    q = bfp.quantize(x, str(format), scales=scales, tensor_scale=0.75)
    scales_type = samples.spell_constant(scales).split(" : ")[1]
    body = f"""%r = bfp.quantize %a0 scales(%a1 : {scales_type}) tensor_scale(%a2)
        : {spell(x)} to {spell(q)}"""
    assert_same_tensor(fold(body, spell(q), x, scales, np.array(0.75, np.float32)), q)


@pytest.mark.parametrize("seed", range(9))
def test_dequantize(seed):
    rng = np.random.default_rng(seed)
    q = random_tensor(rng, reference.random_format(rng), (37, 70), seed % 2)
    wanted = q.dequantize(list(DENSE.values())[seed % 3])
    found = fold(f"%r = bfp.dequantize %a0 : {spell(q)} to {spell(wanted)}", spell(wanted), q)
    assert found.tobytes() == wanted.tobytes()


@pytest.mark.parametrize("seed", range(12))
def test_pack(seed):
    rng = np.random.default_rng(seed)
    q = random_tensor(rng, reference.random_format(rng), (2, 37, 70), 1 + seed % 2)
    packed = spell(q).replace("canonical", f"panels<{8 << seed % 3}>")
    body = f"%r = bfp.pack %a0 : {spell(q)} to {packed}"
    folded, computed = fold(body, packed, q), run(body, packed, q)
    for ours, theirs in zip(folded._value[1], computed._value[1], strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert_same_tensor(computed, q)
