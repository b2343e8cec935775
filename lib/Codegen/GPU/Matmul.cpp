// The main loop of GPUs whose matrix instructions are synchronous. A workgroup
// computes one tile, with a ring of stages in shared memory:
//
//   start copying the first stages - 1 steps
//   for each step along K:
//     wait for this step's copies, then for the other waves
//     start copying a later step into the stage that was read last
//     multiply

#include "Codegen/GPU/TileStore.h"
#include "mlir/Dialect/LLVMIR/LLVMAttrs.h"

using namespace mlir;
using namespace mlir::bfp;

namespace {

/// Workgroups that run together take a patch of this many tiles down, and as
/// many as it takes across, so that they share both operands in L2.
constexpr int64_t kPatchRows = 8;

Attribute getNoUnrolling(MLIRContext *context) {
  auto unroll = LLVM::LoopUnrollAttr::get(
      context, /*disable=*/BoolAttr::get(context, true), {}, {}, {}, {}, {},
      {});
  return LLVM::LoopAnnotationAttr::get(context, {}, {}, {}, unroll, {}, {}, {},
                                       {}, {}, {}, {}, {}, {}, {}, {});
}

/// One operand's parts, and where they start in a stage.
struct StagedTensor {
  StagedPart codes;
  std::optional<StagedPart> scales;
  int64_t codesStart = 0, scalesStart = 0;
};

class MatmulEmitter {
public:
  MatmulEmitter(DeviceKernel &kernel, MatmulOp op,
                const KernelOperands &operands, GpuTileAttr tile)
      : kernel(kernel), b(kernel.b), device(kernel.device), op(op),
        operands(operands), tile(tile),
        plan(cast<GpuPlanAttr>(op.getPlanAttr())),
        lhs(operands.getTensor(op.getLhs())),
        rhs(operands.getTensor(op.getRhs())), sizes(op, lhs, rhs) {}

  void emit() {
    chooseTile();
    placeWave();
    const MatrixAtom &atom = *device.family.getAtom(plan.getAtom());
    MultiplierSetup setup{b,
                          device,
                          atom,
                          plan,
                          {atom, op.getLhsOperandFormat(), /*isLhs=*/true,
                           tile.getRows(), tile.getWaveRows(), tile.getDepth()},
                          {atom, op.getRhsOperandFormat(), /*isLhs=*/false,
                           tile.getColumns(), tile.getWaveColumns(),
                           tile.getDepth()},
                          tile.getDepth(),
                          wave.lane};
    multiplier = atom.isScaled() ? device.createScaledMultiplier(setup)
                                 : createDecodingMultiplier(setup);
    staged.push_back(stage(setup.lhs, lhs, lhsRows));
    staged.push_back(stage(setup.rhs, rhs, rhsRows));
    layOutStage();

    shared = kernel.getSharedMemory();
    Vals sums = emitMainLoop();
    Epilogue epilogue{b,
                      device,
                      op,
                      operands,
                      operands.getResult(sizes.result),
                      lhs.tensorScale,
                      rhs.tensorScale};
    TileStore{kernel, *multiplier, tile,    epilogue,   lhs,
              rhs,    lhsRows,     rhsRows, firstColumn}
        .emit(shared, wave, sums);
  }

private:
  void chooseTile() {
    Val down = ceilDiv(sizes.rowsPerBatch, tile.getRows()),
        across = ceilDiv(sizes.columns, tile.getColumns());
    Val count = sizes.batches * down * across;
    kernel.launch.workgroups = count;
    if (plan.getSmall() && plan.getLarge()) {
      Val isSmall = sizes.rowsPerBatch <= plan.getSmallRows();
      kernel.launch.workgroups = tile == plan.getSmall()
                                     ? select(isSmall, count, 0)
                                     : select(isSmall, 0, count);
    }

    // A grid has fewer than 2^31 workgroups, and 32-bit division is far
    // cheaper.
    for (Val *size : {&down, &across, &count})
      *size = size->to(b.i32);
    Val id = device.getWorkgroup();
    if (int dies = device.family.dies; dies > 1) {
      // Each die gets one contiguous range of tiles.
      Val die = id % dies, before = die * (count / dies);
      before = before + min(die, count % dies);
      id = before + id / dies;
    }
    Val batch = id / (down * across), index = id % (down * across);
    Val patchRow = index / (across * kPatchRows) * kPatchRows,
        inPatch = index % (across * kPatchRows);
    Val height = min(down - patchRow, kPatchRows);
    Val firstRow = (patchRow + inPatch % height).to(b.i64) * tile.getRows();
    firstColumn = (inPatch / height).to(b.i64) * tile.getColumns();

    auto getRows = [&](Val length, Val first, int64_t extent) -> TileRows {
      bool isWhole = length.getConstant().value_or(1) % extent == 0;
      return {batch.to(b.i64) * length + first,
              isWhole ? Val() : min(length - first, extent).to(b.i32)};
    };
    lhsRows = getRows(sizes.rowsPerBatch, firstRow, tile.getRows());
    rhsRows = getRows(sizes.columns, firstColumn, tile.getColumns());
  }

  void placeWave() {
    int64_t down = tile.getRows() / tile.getWaveRows(),
            across = tile.getColumns() / tile.getWaveColumns();
    kernel.launch.threads =
        down * across * tile.getSplits() * device.family.waveSize;
    Val thread = device.getThread(), index = thread / device.family.waveSize;
    wave = {index / across % down * tile.getWaveRows(),
            index % across * tile.getWaveColumns(), index / (across * down),
            thread % device.family.waveSize};
  }

  StagedTensor stage(const OperandTile &operand, const TensorView &view,
                     TileRows rows) const {
    StagedTensor tensor{StagedPart::forCodes(kernel, *multiplier, operand,
                                             tile.getSplits(), view, rows)};
    if (view.scales)
      tensor.scales = StagedPart::forScales(kernel, *multiplier, operand,
                                            tile.getSplits(), view, rows);
    return tensor;
  }

  void layOutStage() {
    auto append = [&](const StagedPart &part) {
      copiesPerStep += part.countCopies();
      return std::exchange(stageBytes, stageBytes + part.getBytes());
    };
    for (StagedTensor &tensor : staged)
      tensor.codesStart = append(tensor.codes);
    for (StagedTensor &tensor : staged)
      tensor.scalesStart = tensor.scales ? append(*tensor.scales) : 0;
    kernel.launch.sharedBytes = stageBytes * tile.getStages();
  }

  void emitCopies(Val step, Val stage) const {
    for (const StagedTensor &tensor : staged) {
      tensor.codes.emitCopies(step, shared + tensor.codesStart, stage);
      if (tensor.scales)
        tensor.scales->emitCopies(step, shared + tensor.scalesStart, stage);
    }
    device.commitCopies();
  }

  StagedOperand locate(const StagedTensor &tensor, Val stage, Val row) const {
    StagedOperand operand{shared + (tensor.codes.getRowOffset(wave.split, row) +
                                    tensor.codesStart),
                          {},
                          stage};
    if (tensor.scales)
      operand.scales = shared + (tensor.scales->getRowOffset(wave.split, row) +
                                 tensor.scalesStart);
    return operand;
  }

  Vals emitMainLoop() const {
    int64_t ahead = tile.getStages() - 1;
    auto emitPrologue = [&](Val step) { emitCopies(step, step * stageBytes); };
    b.emitLoop(b.constant(b.i32, 0), ahead, 1, emitPrologue);

    int64_t atoms = tile.getWaveRows() * tile.getWaveColumns() /
                    (4 * device.family.waveSize);
    Vals carried(atoms, device.startSums());
    // The offsets of the stage to read, and of the one to fill.
    carried.append(
        {b.constant(b.i32, 0), b.constant(b.i32, ahead * stageBytes)});
    Val steps =
        ceilDiv(sizes.depth, tile.getDepth() * tile.getSplits()).to(b.i32);
    carried = b.emitLoop(0, steps, 1, carried, [&](Val step, Vals values) {
      Val toFill = values.pop_back_val(), toRead = values.pop_back_val();
      device.waitForCopies(ahead - 1, copiesPerStep);
      device.barrier();
      emitCopies(step + ahead, toFill);
      StagedOperand left = locate(staged[0], toRead, wave.row);
      multiplier->emitStep(left, locate(staged[1], toRead, wave.column),
                           values);
      Val next = toRead + stageBytes;
      values.append({select(toRead == ahead * stageBytes, 0, next), toRead});
      return values;
    });
    // One step already holds as much code as is worth having.
    Value(carried.front())
        .getDefiningOp()
        ->setAttr("loop_annotation", getNoUnrolling(b.getContext()));
    carried.truncate(atoms);
    for (Val &sums : carried)
      sums = device.finishSums(sums);
    device.waitForCopies(0, 0);
    return carried;
  }

  DeviceKernel &kernel;
  Emitter &b;
  Device &device;
  MatmulOp op;
  const KernelOperands &operands;
  GpuTileAttr tile;
  GpuPlanAttr plan;
  const TensorView &lhs, &rhs;
  MatmulSizes sizes;

  TileRows lhsRows, rhsRows;
  Val firstColumn, shared;
  WavePlace wave;
  std::unique_ptr<Multiplier> multiplier;
  SmallVector<StagedTensor, 0> staged;
  int64_t stageBytes = 0, copiesPerStep = 0;
};

} // namespace

KernelRecipes bfp::getGpuKernels(MatmulOp op) {
  auto plan = cast<GpuPlanAttr>(op.getPlanAttr());
  KernelRecipes recipes;
  auto add = [&](StringRef name, GpuTileAttr tile) {
    if (tile)
      recipes.push_back({name, [op, tile](DeviceKernel &kernel,
                                          const KernelOperands &operands) {
                           MatmulEmitter(kernel, op, operands, tile).emit();
                         }});
  };
  add("small", plan.getSmall());
  add("large", plan.getLarge());
  return recipes;
}
