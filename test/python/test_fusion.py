"""Fused linalg programs against exact arithmetic."""

import string

import bfp
import numpy as np
import pytest
from programs import spell_value
from reference import NAMED, decode
from samples import spell, summable

SIZES = {"b": 2, "m": 5, "n": 19, "k": 70}
#: An op, its loops, and the einsum that its indexing maps are to spell.
CONTRACTIONS = [
    ("matmul", "mnk", "mk,kn->mn"),
    ("matmul", "mnk", "mk,nk->mn"),
    ("matmul", "mnk", "km,kn->mn"),
    ("matmul", "mnk", "k,kn->mn"),
    ("matmul", "mnk", "mk,k->mn"),
    ("batch_matmul", "bmnk", "bmk,bkn->bmn"),
    ("batch_matmul", "bmnk", "bkm,bnk->bmn"),
    ("batch_matmul", "bmnk", "bmk,nk->bmn"),
    ("batch_matmul", "bmnk", "mk,bkn->bmn"),
    ("batch_matmul", "bmnk", "k,bkn->bmn"),
    ("matvec", "", "mk,k->m"),
    ("vecmat", "", "k,kn->n"),
    ("batch_matvec", "", "bmk,bk->bm"),
]


def compile_function(arguments, result, lines):
    listed = ", ".join(f"%{name}: {type}" for name, type in arguments.items())
    body = "\n".join(lines)
    return bfp.compile(f"func.func @f({listed}) -> {result} {{\n{body}\nreturn %r : {result}\n}}")


def count_fused(module):
    return sum("decoded" in remark for remark in module.remarks)


@pytest.mark.parametrize(("blocked", "dynamic"), [("a", False), ("b", True), ("ab", False)])
@pytest.mark.parametrize(("op", "loops", "einsum"), CONTRACTIONS)
def test_each_contraction(op, loops, einsum, blocked, dynamic):
    rng = np.random.default_rng(0)
    axes = dict(zip("abc", einsum.replace("->", ",").split(","), strict=True))
    values, dense, lines, names = {}, {}, [], {}
    for name, letters in axes.items():
        shape = [SIZES[letter] for letter in letters]
        dense[name], names[name] = spell(np.empty(shape, np.float32), dynamic), f"%{name}"
        kind = NAMED["nvfp4"] if name in blocked else "f32"
        values[name] = summable(rng, kind, shape, letters.find("k"))
        if name in blocked:
            names[name] = f"%{name}d"
            source = spell(values[name], dynamic)
            lines.append(f"%{name}d = bfp.dequantize %{name} : {source} to {dense[name]}")
    maps = [f"affine_map<({', '.join(loops)}) -> ({', '.join(x)})>" for x in axes.values()]
    lines.append(
        f"%r = linalg.{op} {f'indexing_maps = {maps}'.replace(chr(39), '') if loops else ''} "
        f"ins({names['a']}, {names['b']} : {dense['a']}, {dense['b']}) "
        f"outs(%c : {dense['c']}) -> {dense['c']}"
    )
    module = compile_function({n: spell(v, dynamic) for n, v in values.items()}, dense["c"], lines)

    a, b, c = map(decode, values.values())
    ones = np.ones_like(c)
    wanted = c + np.einsum(f"{axes['a']},{axes['b']},{axes['c']}->{axes['c']}", a, b, ones)
    np.testing.assert_array_equal(module.f(*values.values()), wanted)
    broadcasts_a_vector = loops and "k" in (axes["a"], axes["b"])
    assert broadcasts_a_vector or count_fused(module) == 1


#: The weights' shape and block axis, an op that makes %w (6x64) of them, and whether it fuses.
VIEWS = {
    "transpose": ((64, 6), 0, True, """%e = tensor.empty() : tensor<6x64xf32>
        %w = linalg.transpose ins(%d : $t) outs(%e : tensor<6x64xf32>) permutation = [1, 0]"""),
    "collapse_blocks": ((6, 2, 32), 2, True, "%w = tensor.collapse_shape %d [[0], [1, 2]] : $t into $w"),
    "collapse_rows": ((2, 3, 64), 1, False, "%w = tensor.collapse_shape %d [[0, 1], [2]] : $t into $w"),
    "collapse_partial": ((6, 4, 16), 2, False, "%w = tensor.collapse_shape %d [[0], [1, 2]] : $t into $w"),
    "expand": ((384,), 0, True, "%w = tensor.expand_shape %d [[0, 1]] output_shape [6, 64] : $t into $w"),
    "reshape": ((4, 96), 1, True, """%s = arith.constant dense<[6, 64]> : tensor<2xi64>
        %w = tensor.reshape %d(%s) : ($t, tensor<2xi64>) -> $w"""),
    "reshape_partial": ((8, 48), 1, False, """%s = arith.constant dense<[6, 64]> : tensor<2xi64>
        %w = tensor.reshape %d(%s) : ($t, tensor<2xi64>) -> $w"""),
}  # fmt: skip


@pytest.mark.parametrize("source", ["argument", "constant"])
@pytest.mark.parametrize("view", VIEWS)
def test_views_of_the_weights(view, source):
    shape, axis, fuses, op = VIEWS[view]
    rng = np.random.default_rng(1)
    x, q = summable(rng, "f32", (3, 64)), summable(rng, NAMED["mxfp6_e2m3"], shape, axis)
    dense, result = spell(np.empty(shape, np.float32)), "tensor<3x6xf32>"
    lines = [
        f"%constant = {spell_value(q)}",
        f"%d = bfp.dequantize %{source} : {spell(q)} to {dense}",
        string.Template(op).substitute(t=dense, w="tensor<6x64xf32>"),
        f"%r = bfp.matmul %x, %w transpose_b : {spell(x)}, tensor<6x64xf32> -> {result}",
    ]
    module = compile_function({"x": spell(x), "argument": spell(q)}, result, lines)
    w = decode(q).T if view == "transpose" else decode(q).reshape(6, 64)
    np.testing.assert_array_equal(module.f(x, q), x @ w.T)
    assert count_fused(module) == fuses


def test_a_cast_is_still_checked_once_it_is_fused():
    lines = [
        "%d = bfp.dequantize %q : !bfp.tensor<?x?, mxfp4> to tensor<?x?xf32>",
        "%w = tensor.cast %d : tensor<?x?xf32> to tensor<4x64xf32>",
        "%r = bfp.matmul %w, %w transpose_b : tensor<4x64xf32>, tensor<4x64xf32> -> tensor<4x4xf32>",
    ]
    module = compile_function({"q": "!bfp.tensor<?x?, mxfp4>"}, "tensor<4x4xf32>", lines)
    np.testing.assert_array_equal(module.f(bfp.quantize(np.ones((4, 64)), "mxfp4")), 64)
    for shape in [(5, 64), (8, 32)]:
        with pytest.raises(bfp.Error, match="the arguments have the shapes"):
            module.f(bfp.quantize(np.ones(shape), "mxfp4"))


@pytest.mark.parametrize("init", ["%zeros", "%c"])
def test_a_result_of_the_wrong_size_is_refused(init):
    type = "tensor<?x?xf32>"
    lines = [
        "%zero = arith.constant 0.0 : f32",
        f"%zeros = linalg.fill ins(%zero : f32) outs(%c : {type}) -> {type}",
        f"%d = bfp.dequantize %q : !bfp.tensor<?x?, mxfp4> to {type}",
        f"%r = linalg.matmul ins(%d, %d : {type}, {type}) outs({init} : {type}) -> {type}",
    ]
    module = compile_function({"q": "!bfp.tensor<?x?, mxfp4>", "c": type}, type, lines)
    with pytest.raises(bfp.Error, match="the arguments have the shapes"):
        module.f(bfp.quantize(np.ones((4, 4)), "mxfp4"), np.zeros((9, 4), np.float32))
