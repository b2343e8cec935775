// What the planner decided about a kernel. Emitters hold no heuristics.

#ifndef BFP_DIALECT_PLANS_TD
#define BFP_DIALECT_PLANS_TD

include "bfp/Dialect/BfpBase.td"
include "mlir/IR/AttrTypeBase.td"

def Bfp_CpuPlanAttr : AttrDef<Bfp_Dialect, "CpuPlan"> {
  let mnemonic = "cpu_plan";
  let summary = "How a CPU computes one matmul";
  let description = [{
    `atom` is the multiply instruction. An operand's scales are either folded into
    its values, where that is exact, or applied to partial sums.

    With at most `streamRows` rows, weights are decoded in registers as they are
    used, and their scales always go on partial sums. With more, `chunkDepth` of
    one panel at a time is decoded into a slab that stays in the L1 cache. Either
    way, rows are covered by strips of the listed heights, tallest first. A
    schedule that static sizes rule out has no strips.

    A thread packs at most `blockRows` rows of the left operand at a time.
  }];
  let parameters = (ins
    StringRefParameter<>:$atom,
    "bool":$foldsLhs,
    "bool":$foldsRhs,
    "int64_t":$streamRows,
    "DenseI64ArrayAttr":$streamStrips,
    "DenseI64ArrayAttr":$slabStrips,
    "int64_t":$chunkDepth,
    "int64_t":$blockRows);
  let assemblyFormat = "`<` struct(params) `>`";
}

#endif // BFP_DIALECT_PLANS_TD
