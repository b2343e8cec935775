// The CPU's main loop. Threads share the grid of (batch, block of rows) by
// panel, and never wait for each other:
//
//   for each block of rows in the share:   pack it into records
//     for each few panels:                 pack them, unless they come packed
//       for each chunk of K, each panel:   decode it into the slab, unless
//       streaming
//         for each strip of rows:          microkernel
//       for each row, each panel:          repair, scale, epilogue, store
//
// Records are laid out as [chunk][strip][group][row], the order in which they
// are read. Scratch memory is one block of rows and those few panels.

#include "Codegen/CPU/ExactProduct.h"
#include "Codegen/CPU/Kernels.h"
#include "Codegen/CPU/Microkernel.h"
#include "Codegen/CPU/PackLhs.h"
#include "Codegen/CPU/PackPanel.h"
#include "Codegen/Common/Epilogue.h"

using namespace mlir;
using namespace mlir::bfp;

namespace {

/// Records beyond this many bytes would not stay in the last-level cache.
constexpr int64_t kMostRecordBytes = 4 << 20;
/// From this many rows on, threads split rows before columns, so that they do
/// not pack the same ones.
constexpr int64_t kLeastRowsPerThread = 96;
/// Records that outgrow the L2 cache are reused for several panels at a time.
constexpr int64_t kCachedRecordBytes = 256 << 10;
constexpr int64_t kPanelsPerReuse = 8;
constexpr int64_t kStreamPrefetchDistance = 4096;

/// A block of rows.
struct RowBlock {
  Val batch, first, count;
};

struct Scratch {
  Val records, tiles, lhsRow, exact;
  Panel panels;
};

class MatmulEmitter {
public:
  MatmulEmitter(Cpu &cpu, MatmulOp op, const KernelOperands &operands);
  void emit();

private:
  void chooseBlocking(Val threads);
  void emitShare(Val begin, Val end);
  void emitPackRows(const RowBlock &block, const Scratch &scratch);
  void emitPanels(const RowBlock &block, Val firstPanel, Val count,
                  const Scratch &scratch);
  void emitStrips(bool streaming, Val rows, MicrokernelCall call);
  void emitStore(Val tile, Val row, Val column, Panel panel,
                 const Scratch &scratch);

  ArrayRef<int64_t> getStrips(bool streaming) const {
    return streaming ? plan.getStreamStrips() : plan.getSlabStrips();
  }
  /// Emits `body` for each schedule that can occur, under its condition.
  void forEachSchedule(function_ref<void(bool streaming)> body) {
    b.emitIf(streams, [&] { body(true); }, [&] { body(false); });
  }
  /// Calls `body(height, first row)` for the strips that cover `rows`.
  void forEachStrip(bool streaming, Val rows,
                    function_ref<void(int64_t, Val)> body);

  Cpu &cpu;
  Emitter &b;
  MatmulOp op;
  CpuPlanAttr plan;
  const KernelOperands &operands;
  LhsRows lhs;
  TensorView rhs, result;
  Scheme scheme;
  bool isPacked;
  int64_t width, tileRowBytes;

  Val batches, rowsPerBatch, columns, depth, groups, panels;
  Val streams, blockRows, blocksPerBatch, chunkGroups, panelsAtOnce;
};

MatmulEmitter::MatmulEmitter(Cpu &cpu, MatmulOp op,
                             const KernelOperands &operands)
    : cpu(cpu), b(cpu.b), op(op), plan(cast<CpuPlanAttr>(op.getPlanAttr())),
      operands(operands), lhs(cpu, op, operands),
      rhs(operands.getTensor(op.getRhs())),
      scheme(cpu, plan, op.getLhsOperandFormat(), op.getRhsOperandFormat()),
      isPacked(rhs.getBlockType() &&
               !rhs.getBlockType().getLayout().isCanonical()),
      width(scheme.panel.width), tileRowBytes(width * 4) {
  MatmulSizes sizes(op, lhs.getView(), rhs);
  batches = sizes.batches;
  rowsPerBatch = sizes.rowsPerBatch;
  columns = sizes.columns;
  depth = sizes.depth;
  groups = ceilDiv(depth, kGroup);
  panels = ceilDiv(columns, width);
  result = operands.getResult(sizes.result);

  bool hasBoth = !getStrips(true).empty() && !getStrips(false).empty();
  streams = hasBoth ? rowsPerBatch <= plan.getStreamRows()
                    : b.constant(b.i1, getStrips(false).empty());
}

void MatmulEmitter::chooseBlocking(Val threads) {
  int64_t tallest = getStrips(getStrips(false).empty()).front();
  Val rowBytes = max(groups, 1) * scheme.getRecordBytes();
  Val mostRows =
      clamp(kMostRecordBytes / rowBytes,
            std::max(tallest, plan.getStreamRows()), plan.getBlockRows());
  Val blocks = ceilDiv(rowsPerBatch, mostRows);
  Val sharers = clamp(rowsPerBatch / kLeastRowsPerThread, 1,
                      ceilDiv(threads, max(batches, 1)));
  blocks = max(blocks, sharers);
  blockRows = max(ceilDiv(rowsPerBatch, blocks), 1);
  blockRows =
      select(blocks == 1, blockRows, ceilDiv(blockRows, tallest) * tallest);
  blocksPerBatch = ceilDiv(rowsPerBatch, blockRows);

  // One row passes over the weights once, and gains nothing from chunks.
  chunkGroups = select(streams & (rowsPerBatch == 1), max(groups, 1),
                       plan.getChunkDepth() / kGroup);
  panelsAtOnce = select(blockRows * rowBytes > kCachedRecordBytes,
                        kPanelsPerReuse, b.size(1));
}

void MatmulEmitter::emit() {
  // With few rows, decoding the weights costs as much as several more would.
  Val products = batches * (rowsPerBatch + 4) * columns * depth;
  Val threads = cpu.countThreads(products / (8 * cpu.lanes));
  chooseBlocking(threads);
  cpu.emitParallel(batches * blocksPerBatch * panels, threads,
                   [&](Val begin, Val end) { emitShare(begin, end); });
}

void MatmulEmitter::emitShare(Val begin, Val end) {
  Val ownPanels = isPacked ? b.size(0) : min(panelsAtOnce, panels);
  Vals sizes = {blockRows * groups * scheme.getRecordBytes(),
                panelsAtOnce * blockRows * tileRowBytes,
                lhs.getBufferBytes(),
                getExactScratchBytes(depth),
                ownPanels * scheme.panel.getCodeBytes(depth),
                ownPanels * scheme.panel.getScaleBytes(depth)};
  cpu.withScratch(sizes, [&](Vals buffers) {
    Scratch scratch{buffers[0],
                    buffers[1],
                    buffers[2],
                    buffers[3],
                    {buffers[4], buffers[5]}};
    cpu.emitRowsOfShare(
        begin, end, panels, [&](Val index, Val firstPanel, Val endPanel) {
          Val batch = index / blocksPerBatch,
              row = index % blocksPerBatch * blockRows;
          RowBlock block{batch, batch * rowsPerBatch + row,
                         min(rowsPerBatch - row, blockRows)};
          emitPackRows(block, scratch);
          b.emitLoop(firstPanel, endPanel, panelsAtOnce, [&](Val panel) {
            emitPanels(block, panel, min(endPanel - panel, panelsAtOnce),
                       scratch);
          });
        });
  });
}

void MatmulEmitter::forEachStrip(bool streaming, Val rows,
                                 function_ref<void(int64_t, Val)> body) {
  Val first = b.size(0);
  for (int64_t height : getStrips(streaming)) {
    Val end = rows - (rows - first) % height;
    b.emitLoop(first, end, height, [&](Val row) { body(height, row); });
    first = end;
  }
}

void MatmulEmitter::emitPackRows(const RowBlock &block,
                                 const Scratch &scratch) {
  int64_t recordBytes = scheme.getRecordBytes();
  Closure packStrip =
      b.outline("pack_strip", {b.i64, b.i64}, [&](Vals arguments) {
        Val stripRow = arguments[0], height = arguments[1];
        b.emitLoop(0, height, 1, [&](Val i) {
          Row row = lhs.emitRow(block.first + stripRow + i, scratch.lhsRow);
          b.emitLoop(0, groups, chunkGroups, [&](Val firstGroup) {
            Val count = min(groups - firstGroup, chunkGroups);
            Val chunkStart = firstGroup * block.count;
            Val records = scratch.records +
                          (chunkStart + stripRow * count + i) * recordBytes;
            b.emitLoop(0, count, 1, [&](Val group) {
              Val record = records + group * height * recordBytes;
              emitRecord(scheme, lhs.getView(), row, firstGroup + group,
                         record);
            });
          });
        });
        return Val();
      });
  forEachSchedule([&](bool streaming) {
    forEachStrip(streaming, block.count, [&](int64_t height, Val row) {
      packStrip({row, b.size(height)});
    });
  });
}

/// `call` describes the first strip, except that `aheadStep` is left to be set.
void MatmulEmitter::emitStrips(bool streaming, Val rows, MicrokernelCall call) {
  // Each strip prefetches its share of the weights to come, so that memory is
  // busy all along.
  Val groupStep = scheme.panel.getGroupBytes() * 256 / rows;
  forEachStrip(streaming, rows, [&](int64_t height, Val row) {
    MicrokernelCall strip = call;
    Val groupsBefore = row * call.groups;
    strip.records = call.records + groupsBefore * scheme.getRecordBytes();
    strip.tile = call.tile + row * tileRowBytes;
    strip.ahead = call.ahead + groupsBefore * groupStep / 256;
    strip.aheadStep = groupStep * height / 256;
    Microkernel(scheme, height, streaming).emitCall(strip);
  });
}

void MatmulEmitter::emitPanels(const RowBlock &block, Val firstPanel, Val count,
                               const Scratch &scratch) {
  Panel first = isPacked
                    ? scheme.panel.advance({rhs.codes, rhs.scales}, depth,
                                           block.batch * panels + firstPanel)
                    : scratch.panels;
  auto getPanel = [&](Val i) { return scheme.panel.advance(first, depth, i); };
  auto getColumn = [&](Val i) { return (firstPanel + i) * width; };
  Val tileBytes = block.count * tileRowBytes;
  b.clearBytes(scratch.tiles, count * tileBytes);

  // Where the weights that come next lie, were they as contiguous as a panel's.
  Val chunkBytes =
      plan.getChunkDepth() / kGroup * b.size(scheme.panel.getGroupBytes());
  Val ahead = first.codes + max(chunkBytes, kStreamPrefetchDistance);
  if (!isPacked) {
    b.outline("pack_panels", {}, [&](const Vals &) {
      PanelPacker packer(cpu, rhs, op.getRhsDepthAxis(), width);
      b.emitLoop(0, count, 1, [&](Val i) {
        Val column = getColumn(i);
        packer.emit(block.batch, column, getPanel(i));
      });
      return Val();
    })({});
    if (op.getTransposeB())
      ahead = rhs.getCodeAddress(block.batch * columns + getColumn(count), 0);
  }

  b.emitLoop(0, groups, chunkGroups, [&](Val firstGroup) {
    MicrokernelCall call;
    call.firstGroup = firstGroup;
    call.groups = min(groups - firstGroup, chunkGroups);
    call.records =
        scratch.records + firstGroup * block.count * scheme.getRecordBytes();
    b.emitLoop(0, count, 1, [&](Val i) {
      call.tile = scratch.tiles + i * tileBytes;
      call.weights = getPanel(i);
      call.ahead =
          ahead + (i * groups + firstGroup) * scheme.panel.getGroupBytes();
      forEachSchedule([&](bool streaming) {
        if (!streaming) {
          Val slab = b.allocateOnStack(plan.getChunkDepth() / kGroup *
                                       getSlabGroupBytes(scheme));
          b.outline("fill_slab", {}, [&](const Vals &) {
            emitFillSlab(scheme, call.weights, firstGroup, call.groups, slab);
            return Val();
          })({});
          call.weights.codes = slab;
        }
        emitStrips(streaming, block.count, call);
      });
    });
  });

  b.outline("store_tiles", {}, [&](const Vals &) {
    b.emitLoop(0, block.count, 1, [&](Val row) {
      b.emitLoop(0, count, 1, [&](Val i) {
        Val tile = scratch.tiles + i * tileBytes + row * tileRowBytes;
        Val column = getColumn(i);
        emitStore(tile, block.first + row, column, getPanel(i), scratch);
      });
    });
    return Val();
  })({});
}

void MatmulEmitter::emitStore(Val tile, Val row, Val column, Panel panel,
                              const Scratch &scratch) {
  Val sums = b.loadVector(tile, b.f32, width);
  Epilogue epilogue{b,
                    cpu.isa,
                    op,
                    operands,
                    result,
                    lhs.getView().tensorScale,
                    rhs.tensorScale};
  Val values = epilogue.applyTensorScales(sums, scheme.getLhsElementBoost() +
                                                    scheme.getLhsScaleBoost() +
                                                    scheme.getRhsBoost());

  Val needsRepair = isNonFinite(sums);
  values = b.emitOverride(anyOf(needsRepair), values, [&]() -> Vals {
    b.outline("repair", {}, [&](const Vals &) {
      emitExactProduct(scheme, lhs.getView(), lhs.emitRow(row, scratch.lhsRow),
                       panel, scratch.exact);
      return Val();
    })({});
    Val exact = epilogue.applyTensorScales(
        b.loadVector(scratch.exact, b.f64, width), 0);
    return {select(needsRepair, exact, values)};
  })[0];

  Val valid = cpu.countValid(columns, column, width);
  Val bytes = epilogue.emit(
      values, row, column, [&](Val address, const TensorView &operand) {
        return cpu.loadPadded(address, valid, width, operand.getElement().bits);
      });
  cpu.storeValid(bytes, result.getCodeAddress(row, column), valid,
                 result.getElement().bits);
}

} // namespace

void bfp::emitKernel(Cpu &cpu, MatmulOp op, const KernelOperands &operands) {
  MatmulEmitter(cpu, op, operands).emit();
}
