"""Block-scaled tensors through branches, loops and calls."""

import bfp
import numpy as np
import pytest
from programs import assert_same_tensor, count_allocated_bytes, random_tensor
from reference import NAMED

#: Each returns %a if %n is odd, and else %b.
CHOOSERS = {
    "select": "%r = arith.select %odd, %a, %b : !t",
    "if": "%r = scf.if %odd -> !t { scf.yield %a : !t } else { scf.yield %b : !t }",
    "for": """%r, %other = scf.for %i = %c0 to %n step %c1 iter_args(%x = %b, %y = %a) -> (!t, !t) {
        scf.yield %y, %x : !t, !t
      }""",
    "while": """%r, %other, %end = scf.while (%x = %b, %y = %a, %i = %c0)
          : (!t, !t, index) -> (!t, !t, index) {
        %more = arith.cmpi slt, %i, %n : index
        scf.condition(%more) %x, %y, %i : !t, !t, index
      } do {
      ^bb0(%x: !t, %y: !t, %i: index):
        %next = arith.addi %i, %c1 : index
        scf.yield %y, %x, %next : !t, !t, index
      }""",
    "switch": """%bit = arith.andi %n, %c1 : index
      %r = scf.index_switch %bit -> !t
      case 1 { scf.yield %a : !t }
      default { scf.yield %b : !t }""",
    "branch": """cf.cond_br %odd, ^first, ^join(%b : !t)
      ^first:
        %twice = bfp.transpose %a [0, 1] : !t to !t
        cf.assert %odd, "unreachable"
        cf.br ^join(%twice : !t)
      ^join(%r: !t):""",
    "recursion": "%r = func.call @swap(%b, %a, %n) : (!t, !t, index) -> !t",
}
SWAP = """func.func private @swap(%x: !t, %y: !t, %n: index) -> !t {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %done = arith.cmpi eq, %n, %c0 : index
  %r = scf.if %done -> !t { scf.yield %x : !t } else {
    %less = arith.subi %n, %c1 : index
    %swapped = func.call @swap(%y, %x, %less) : (!t, !t, index) -> !t
    scf.yield %swapped : !t
  }
  return %r : !t
}"""


def assert_frees_memory(call):
    call()
    before = count_allocated_bytes()
    for _ in range(2000):
        call()
    assert count_allocated_bytes() - before < 20_000


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("kind", CHOOSERS)
def test_choosing_between_tensors(kind, dynamic):
    rng = np.random.default_rng(0)
    a = random_tensor(rng, NAMED["nvfp4"], (3, 37), 1)
    b = random_tensor(rng, NAMED["nvfp4"], (5, 21) if dynamic else (3, 37), 1)
    module = bfp.compile(f"""!t = !bfp.tensor<{"?x?" if dynamic else "3x37"}, nvfp4>
      {SWAP}
      func.func @f(%a: !t, %b: !t, %n: index) -> !t {{
        %c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %odd = arith.index_cast %n : index to i1
        {CHOOSERS[kind]}
        return %r : !t
      }}""")
    for n in range(4):
        assert_same_tensor(module.f(a, b, n), a if n % 2 else b)
    assert_frees_memory(lambda: module.f(a, b, 3))


def test_a_loop_of_layers():
    module = bfp.compile("""
      !x = !bfp.tensor<?x32, mxfp8>
      !w = !bfp.tensor<32x32, mxfp4>
      func.func @f(%first: !x, %all: !bfp.tensor<?x32, mxfp4>) -> !x {
        %c0 = arith.constant 0 : index
        %c32 = arith.constant 32 : index
        %rows = bfp.dim %all axis 0 : !bfp.tensor<?x32, mxfp4>
        %last = scf.for %i = %c0 to %rows step %c32 iter_args(%x = %first) -> !x {
          %w = bfp.slice %all axis 0 offset %i : !bfp.tensor<?x32, mxfp4> to !w
          %y = bfp.matmul %x, %w transpose_b : !x, !w -> !x
          scf.yield %y : !x
        }
        return %last : !x
      }""")
    rng = np.random.default_rng(0)
    x = rng.integers(-8, 9, (5, 32))
    layers = [2 * rng.permutation(np.eye(32)) for _ in range(3)]
    q = bfp.quantize(x, "mxfp8")
    weights = bfp.quantize(np.concatenate(layers), "mxfp4")
    y = module.f(q, weights)
    np.testing.assert_array_equal(y.dequantize(), x @ layers[0].T @ layers[1].T @ layers[2].T)

    def refuse():
        with pytest.raises(bfp.Error, match="does not lie within"):
            module.f(q, bfp.quantize(np.ones((40, 32)), "mxfp4"))

    assert_frees_memory(refuse)
    assert_frees_memory(lambda: module.f(q, weights))
