#include "Conversion/GpuLaunch.h"

#include "Codegen/AMDGPU/Amd.h"
#include "Codegen/NVVM/Nvidia.h"
#include "bfp/Conversion/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::bfp;
namespace json = llvm::json;

GpuLaunch::GpuLaunch(Location loc, SymbolTable &kernels,
                     const GpuFamily &family, StringRef name,
                     ArrayRef<Val> arguments, Body body) {
  Emitter b(loc, OpBuilder(loc.getContext()), &kernels);
  std::unique_ptr<Device> device = family.vendor == GpuFamily::Vendor::Nvidia
                                       ? createNvidiaDevice(b, family)
                                       : createAmdDevice(b, family);
  DeviceKernel kernel(b, *device);
  auto types = llvm::map_to_vector(
      arguments, [](Val argument) { return argument.getType(); });
  function = b.outline(name, types, [&](const Vals &parameters) {
                body(kernel, parameters);
                return Val();
              }).function;

  auto entry = cast<LLVM::LLVMFuncOp>(function);
  entry.setLinkage(LLVM::Linkage::External);
  entry.setNoInline(false);
  entry.removePassthroughAttr();
  entry->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), b.getUnitAttr());
  const LaunchRequest &request = kernel.launch;
  device->markAsKernel(function, request.threads);

  workgroups = request.workgroups;
  threads = request.threads;
  sharedBytes = request.sharedBytes;
  for (auto [pointer, alignment] : request.pointerAlignments)
    alignments.emplace_back(cast<BlockArgument>(pointer).getArgNumber(),
                            alignment);
  for (const auto &[holds, message] : request.limits)
    if (!holds.getConstant().value_or(0))
      limits.emplace_back(holds, message);
}

/// A number, a parameter's name, or an operator followed by its operands.
static json::Value describeExpression(Value value,
                                      const json::Array &parameters) {
  if (std::optional<int64_t> number = getConstantIntValue(value))
    return *number;
  if (auto parameter = dyn_cast<BlockArgument>(value))
    return *parameters[parameter.getArgNumber()].getAsObject()->get("name");
  Operation *op = value.getDefiningOp();
  auto compare = dyn_cast<arith::CmpIOp>(op);
  // Sizes are never negative, so signedness does not matter.
  json::Array expression{
      compare ? arith::stringifyCmpIPredicate(compare.getPredicate())
                    .take_back(2)
                    .str()
      : isa<arith::SelectOp>(op)
          ? "select"
          : op->getName().stripDialect().take_front(3).str()};
  for (Value operand : op->getOperands())
    expression.push_back(describeExpression(operand, parameters));
  return json::Value(std::move(expression));
}

void GpuLaunch::attachManifest(StringRef op, json::Array parameters) const {
  for (auto [index, alignment] : alignments)
    (*parameters[index].getAsObject())["alignment"] = alignment;
  json::Array requirements;
  for (const auto &[holds, message] : limits)
    requirements.push_back(
        json::Object{{"holds", describeExpression(holds, parameters)},
                     {"message", message}});
  json::Value grid = describeExpression(workgroups, parameters);
  json::Value entry =
      json::Object{{"name", SymbolTable::getSymbolName(function).str()},
                   {"op", op.str()},
                   {"arguments", std::move(parameters)},
                   {"grid", std::move(grid)},
                   {"threads", threads},
                   {"shared_bytes", sharedBytes},
                   {"requirements", std::move(requirements)}};
  function->setAttr(kManifestAttribute,
                    StringAttr::get(function->getContext(),
                                    llvm::formatv("{0}", entry).str()));
}

static Val cloneExpression(Emitter &b, Value value, IRMapping &mapping) {
  if (!mapping.contains(value)) {
    for (Value operand : value.getDefiningOp()->getOperands())
      cloneExpression(b, operand, mapping);
    b.clone(*value.getDefiningOp(), mapping);
  }
  return b.wrap(mapping.lookup(value));
}

void GpuLaunch::emitLaunch(Emitter &b, ArrayRef<Val> arguments) const {
  IRMapping mapping;
  mapping.map(function->getRegion(0).getArguments(), unwrap(arguments));
  Val count = cloneExpression(b, workgroups, mapping);
  b.emitIf(count > 0, [&] {
    auto require = [&](Val holds, StringRef message) {
      b.callExternal("bfpGpuRequire", nullptr,
                     {holds.to(b.i32), b.getString(message)});
    };
    for (const auto &[holds, message] : limits)
      require(cloneExpression(b, holds, mapping), message);
    for (auto [index, alignment] : alignments)
      require(getAddressBits(arguments[index]) % alignment == 0,
              llvm::formatv("a device pointer is not aligned to {0} bytes",
                            alignment)
                  .str());

    Value one = b.constant(b.index, 1);
    auto symbol = SymbolRefAttr::get(
        b.getStringAttr(kGpuModuleName),
        FlatSymbolRefAttr::get(SymbolTable::getSymbolName(function)));
    Value grid = count.to(b.index), workgroup = b.constant(b.index, threads);
    gpu::LaunchFuncOp::create(b, symbol, gpu::KernelDim3{grid, one, one},
                              gpu::KernelDim3{workgroup, one, one},
                              b.constant(b.i32, sharedBytes),
                              unwrap(arguments));
  });
}

namespace {

std::string getOperandName(Operation *op, Value operand) {
  if (auto matmul = dyn_cast<MatmulOp>(op)) {
    OperandRange extras = matmul.getEpilogueOperands();
    return operand == matmul.getLhs()   ? "lhs"
           : operand == matmul.getRhs() ? "rhs"
           : operand == matmul.getAcc()
               ? "acc"
               : "epilogue" + std::to_string(llvm::find(extras, operand) -
                                             extras.begin());
  }
  auto quantize = dyn_cast<QuantizeOp>(op);
  return operand == op->getOperand(0)      ? "source"
         : operand == quantize.getScales() ? "scales"
         : operand == quantize.getSeed()   ? "seed"
                                           : "tensor_scale";
}

template <typename T>
std::string spell(T printable) {
  return llvm::formatv("{0}", printable).str();
}

void describeBuffers(json::Array &parameters, const std::string &name,
                     Type type, bool isResult) {
  auto add = [&](const std::string &partName, RankedTensorType buffer) {
    json::Array shape;
    for (int64_t size : buffer.getShape())
      shape.push_back(ShapedType::isDynamic(size) ? json::Value(nullptr)
                                                  : size);
    parameters.push_back(
        json::Object{{"name", partName},
                     {"kind", "pointer"},
                     {"tensor", spell(type)},
                     {"layout", "canonical"},
                     {"item", spell(buffer.getElementType())},
                     {"shape", std::move(shape)},
                     {"written", isResult},
                     {"alignment", buffer.getElementTypeBitWidth() / 8}});
  };
  auto blocked = dyn_cast<BlockTensorType>(type);
  if (!blocked)
    return add(name, cast<RankedTensorType>(type));
  for (auto [part, buffer] :
       llvm::zip(blocked.getStorage().getParts(), blocked.getPartTypes()))
    if (!isResult || part.kind != Part::Kind::TensorScale)
      add(name + "_" + part.getName().str(), buffer);
}

} // namespace

json::Array bfp::describeParameters(KernelOp kernel) {
  json::Array parameters;
  for (Value operand : kernel.getBody().getArguments()) {
    std::string name = getOperandName(kernel.getPayload(), operand);
    if (!isa<TensorType, BlockTensorType>(operand.getType())) {
      parameters.push_back(json::Object{{"name", name}, {"kind", "i64"}});
      continue;
    }
    describeBuffers(parameters, name, operand.getType(), /*isResult=*/false);
    for (auto [axis, size] :
         llvm::enumerate(getLogicalShape(operand.getType())))
      if (ShapedType::isDynamic(size))
        parameters.push_back(json::Object{
            {"name", name + "_size" + std::to_string(axis)}, {"kind", "i64"}});
  }
  describeBuffers(parameters, "result",
                  kernel.getPayload()->getResult(0).getType(),
                  /*isResult=*/true);
  return parameters;
}
