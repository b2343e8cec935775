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
    ("batch_matmul", "bmnk", "bmk,kn->bmn"),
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
    indexing = f"indexing_maps = [{', '.join(maps)}]" if loops else ""
    lines.append(
        f"%r = linalg.{op} {indexing} "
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


TRANSPOSE = """%e = tensor.empty() : $w
    %w = linalg.transpose ins(%d : $t) outs(%e : $w) permutation = [1, 0]"""
RESHAPE = """%s = arith.constant dense<[6, 64]> : tensor<2xi64>
    %w = tensor.reshape %d(%s) : ($t, tensor<2xi64>) -> $w"""
EXPAND = "%w = tensor.expand_shape %d [[0, 1]] output_shape [6, 64] : $t into $w"
MERGE_FIRST = "%w = tensor.collapse_shape %d [[0, 1], [2]] : $t into $w"
MERGE_LAST = "%w = tensor.collapse_shape %d [[0], [1, 2]] : $t into $w"
#: The weights' shape and block axis, whether they fuse, and the op that makes them 6x64.
VIEWS = {
    "transpose": ((64, 6), 0, True, TRANSPOSE),
    "collapse_blocks": ((6, 2, 32), 2, True, MERGE_LAST),
    "collapse_partial": ((6, 4, 16), 2, False, MERGE_LAST),
    "collapse_rows": ((2, 3, 64), 1, False, MERGE_FIRST),
    "expand": ((384,), 0, True, EXPAND),
    "reshape": ((4, 96), 1, True, RESHAPE),
    "reshape_partial": ((8, 48), 1, False, RESHAPE),
}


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
        "%r = bfp.matmul %w, %w transpose_b",
        "    : tensor<4x64xf32>, tensor<4x64xf32> -> tensor<4x4xf32>",
    ]
    module = compile_function({"q": "!bfp.tensor<?x?, mxfp4>"}, "tensor<4x4xf32>", lines)
    np.testing.assert_array_equal(module.f(bfp.quantize(np.ones((4, 64)), "mxfp4")), 64)
    for shape in [(5, 64), (8, 32)]:
        with pytest.raises(bfp.Error, match="the arguments have the shapes"):
            module.f(bfp.quantize(np.ones(shape), "mxfp4"))


def test_an_accumulator_of_the_wrong_size_is_refused():
    type = "tensor<?x?xf32>"
    lines = [
        f"%d = bfp.dequantize %q : !bfp.tensor<?x?, mxfp4> to {type}",
        f"%r = linalg.matmul ins(%d, %d : {type}, {type}) outs(%c : {type}) -> {type}",
    ]
    module = compile_function({"q": "!bfp.tensor<?x?, mxfp4>", "c": type}, type, lines)
    with pytest.raises(bfp.Error, match="the arguments have the shapes"):
        module.f(bfp.quantize(np.ones((4, 4)), "mxfp4"), np.zeros((9, 4), np.float32))


def test_expanding_into_several_dynamic_sizes():
    lines = [
        "%even = tensor.extract_slice %x[1] [12] [2] : tensor<25xf32> to tensor<12xf32>",
        "%flat = tensor.cast %even : tensor<12xf32> to tensor<?xf32>",
        "%r = tensor.expand_shape %flat [[0, 1]] output_shape [%m, %n]",
        "    : tensor<?xf32> into tensor<?x?xf32>",
    ]
    arguments = {"x": "tensor<25xf32>", "m": "index", "n": "index"}
    module, x = compile_function(arguments, "tensor<?x?xf32>", lines), np.arange(25, dtype="f4")
    np.testing.assert_array_equal(module.f(x, 3, 4), x[1::2].reshape(3, 4))
    with pytest.raises(bfp.Error, match="the number of elements changes"):
        module.f(x, 4, 4)
