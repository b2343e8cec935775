#include "Transforms/CpuPlanner.h"
#include "Transforms/GpuPlanner.h"
#include "Transforms/WeightLayout.h"
#include "bfp/Transforms/Passes.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/Remarks.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::bfp {
#define GEN_PASS_DEF_PLANKERNELSPASS
#include "bfp/Transforms/Passes.h.inc"
} // namespace mlir::bfp

using namespace mlir;
using namespace mlir::bfp;

namespace {

void makeCanonical(OpBuilder &b, OpOperand &operand) {
  operand.set(emitWithLayout(b, operand.get(), {}));
}

/// A tensor scale needs a pass over the whole tensor, so it is a kernel of its
/// own.
void supplyTensorScale(OpBuilder &b, MutableOperandRange slot, Value source,
                       const Format &format, ScaleRuleAttr rule) {
  if (format.hasTensorScale && slot.empty())
    slot.assign(TensorScaleOp::create(
        b, slot.getOwner()->getLoc(), RankedTensorType::get({}, b.getF32Type()),
        source, FormatAttr::get(b.getContext(), format), rule));
}

void prepare(OpBuilder &b, QuantizeOp op) {
  supplyTensorScale(b, op.getTensorScaleMutable(), op.getSource(),
                    op.getType().getFormat(), op.getRuleAttr());
}

void prepare(OpBuilder &b, MatmulOp op, const Target &target) {
  if (FormatAttr format = op.getLhsFormatAttr())
    supplyTensorScale(b, op.getLhsTensorScaleMutable(), op.getLhs(),
                      format.getValue(), op.getLhsRuleAttr());
  makeCanonical(b, op.getLhsMutable());
  packConstantWeights(op, target);
  // A kernel packs canonical weights as it goes, but reads no other foreign
  // layout.
  if (op.getRhs().getType() != getFastestWeightType(op, target))
    makeCanonical(b, op.getRhsMutable());

  auto blocked = dyn_cast<BlockTensorType>(op.getType());
  if (!blocked)
    return;
  op.getResult().setType(
      RankedTensorType::get(blocked.getShape(), b.getF32Type()));
  b.setInsertionPointAfter(op);
  auto quantize = QuantizeOp::create(
      b, op.getLoc(), blocked, op.getResult(), /*scales=*/Value(),
      /*tensor_scale=*/Value(), /*seed=*/Value(), ScaleRuleAttr());
  op.getResult().replaceAllUsesExcept(quantize, quantize);
  b.setInsertionPoint(quantize);
  prepare(b, quantize);
}

struct PlanKernels final : bfp::impl::PlanKernelsPassBase<PlanKernels> {
  using Base::Base;

  LogicalResult plan(MatmulOp op, const Target &machine) {
    OpBuilder b(op);
    bool hasScales =
        op.getLhsOperandFormat().scale || op.getRhsOperandFormat().scale;
    StringRef instruction;
    std::string whyDecoded =
        ("target " + machine.getSpelling() + " has no block-scaled instruction")
            .str();
    if (const Gpu *gpu = machine.getGpu()) {
      whyDecoded = explainGpuDecoding(op, *gpu);
      if (QuantizeOp quantize = arrangeGpuOperands(b, op)) {
        b.setInsertionPoint(quantize);
        prepare(b, quantize);
      }
      GpuPlanAttr plan = planGpuMatmul(op, *gpu);
      op.setPlanAttr(plan);
      instruction = plan.getAtom();
    } else {
      CpuPlanAttr plan = planCpuMatmul(op, machine);
      op.setPlanAttr(plan);
      instruction = plan.getAtom();
    }

    bool decodes = hasScales && !whyDecoded.empty();
    if (decodes && requireNative)
      return op.emitOpError()
             << "would be decoded into " << instruction
             << ", which require-native forbids: " << whyDecoded;
    auto report = remark::passed(
        op.getLoc(), remark::RemarkOpts::name("matmul").category("bfp"));
    report << remark::metric("instruction", instruction)
           << remark::metric("scaling", decodes     ? "decoded"
                                        : hasScales ? "native"
                                                    : "none");
    if (decodes)
      report << remark::reason("{0}", whyDecoded);
    return success();
  }

  void runOnOperation() override {
    FailureOr<Target> machine = parseTarget(getOperation(), target);
    if (failed(machine))
      return signalPassFailure();
    getOperation()->walk([&](Operation *op) {
      if (op->getParentOfType<KernelOp>())
        return;
      OpBuilder b(op);
      TypeSwitch<Operation *>(op)
          .Case([&](QuantizeOp quantize) { prepare(b, quantize); })
          .Case([&](DequantizeOp dequantize) {
            makeCanonical(b, dequantize.getSourceMutable());
          })
          .Case([&](PackOp pack) {
            if (!pack.getType().getLayout().isCanonical())
              makeCanonical(b, pack.getSourceMutable());
          })
          .Case([&](MatmulOp matmul) {
            prepare(b, matmul, *machine);
            if (failed(plan(matmul, *machine)))
              signalPassFailure();
          });
    });
  }
};

} // namespace
