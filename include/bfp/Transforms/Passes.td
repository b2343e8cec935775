#ifndef BFP_TRANSFORMS_PASSES_TD
#define BFP_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

def FuseScalingPass : Pass<"bfp-fuse-scaling"> {
  let summary = "Makes matmuls read block-scaled operands directly";
  let description = [{
    Rewrites a `linalg.matmul`, `batch_matmul`, `matvec`, `vecmat`,
    `batch_matvec` or `bfp.matmul` whose operand comes from `bfp.dequantize` into
    a `bfp.matmul` on the block-scaled tensor, so that the dense one never exists.
    It follows any indexing maps, and looks through transposes, reshapes and casts
    that keep every block whole.

    A `bfp.quantize` along K that only feeds the left operand moves into the
    matmul, unless it has given scales or does not round to nearest. Constant
    weights are packed for `target`.

    Results can change: operands are no longer rounded or saturated to the dense
    type, and sums are kept in f32, in any order.
  }];
  let options = [
    Option<"target", "target", "std::string", "\"host\"",
           "The target to pack constant weights for">
  ];
  let dependentDialects = ["BfpDialect", "linalg::LinalgDialect"];
}

def AdoptMatmulsPass : Pass<"bfp-adopt-matmuls"> {
  let summary = "Turns dense linalg matmuls into bfp.matmul";
  let description = [{
    Gives the f32, bf16 and f16 contractions that `--bfp-fuse-scaling` knows the
    same kernels as block-scaled ones. Sums are kept in f32, in any order.
  }];
  let dependentDialects = ["BfpDialect", "linalg::LinalgDialect"];
}

def PlanKernelsPass : Pass<"bfp-plan-kernels"> {
  let summary = "Decides how a target computes each op";
  let description = [{
    Brings each op into a form that one kernel computes: tensor scales and
    block-scaled results get ops of their own, and operands get a layout that the
    kernel reads. Then it records each matmul's instruction and schedule as its
    `plan`, and reports the choice as a remark in the category `bfp`. Results do
    not change.
  }];
  let options = [
    Option<"target", "target", "std::string", "\"host\"", "The target">,
    Option<"requireNative", "require-native", "bool", "false",
           "Refuse a matmul whose scales the hardware cannot apply itself">
  ];
  let dependentDialects = ["BfpDialect", "linalg::LinalgDialect"];
}

#endif // BFP_TRANSFORMS_PASSES_TD
