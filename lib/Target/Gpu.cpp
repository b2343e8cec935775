#include "bfp/Target/Gpu.h"

using namespace mlir;
using namespace mlir::bfp;

namespace {

// PTX ISA 9.1, 9.7.14.3 and 9.7.14.5.
constexpr MatrixAtom kSm120Atoms[] = {
    {"mma.m16n8k64.mxf4", 64, "e2m1", "e8m0", 32},
    {"mma.m16n8k64.mxf4nvf4", 64, "e2m1", "e4m3", 16},
    {"mma.m16n8k32.mxf8f6f4", 32, "", "e8m0", 32, /*takesBytes=*/true},
    {"mma.m16n8k16.f16", 16, "f16"},
    {"mma.m16n8k16.bf16", 16, "bf16"},
};

constexpr MatrixAtom kCdna4Atoms[] = {
    {"v_mfma_scale_f32_16x16x128_f8f6f4", 128, "", "e8m0", 32},
    {"v_mfma_f32_16x16x32_f16", 32, "f16"},
    {"v_mfma_f32_16x16x32_bf16", 32, "bf16"},
};

constexpr GpuFamily kSm120 = {.vendor = GpuFamily::Vendor::Nvidia,
                              .triple = "nvptx64-nvidia-cuda",
                              .features = "+ptx88",
                              .waveSize = 32,
                              .sharedBytes = 101376,
                              .dies = 1,
                              .atoms = kSm120Atoms};

constexpr GpuFamily kCdna4 = {.vendor = GpuFamily::Vendor::Amd,
                              .triple = "amdgcn-amd-amdhsa",
                              .features = "",
                              .waveSize = 64,
                              .sharedBytes = 163840,
                              .dies = 8,
                              .atoms = kCdna4Atoms};

constexpr Gpu kGpus[] = {
    {"sm_120a", kSm120, 170}, {"sm_121a", kSm120, 48}, {"gfx950", kCdna4, 256}};

template <typename Row>
const Row *findByName(ArrayRef<Row> rows, StringRef name) {
  const Row *found =
      llvm::find_if(rows, [&](const Row &row) { return row.name == name; });
  return found == rows.end() ? nullptr : found;
}

} // namespace

const MatrixAtom *GpuFamily::getAtom(StringRef name) const {
  return findByName(atoms, name);
}

ArrayRef<Gpu> Gpu::getAll() { return kGpus; }

const Gpu *Gpu::lookup(StringRef name) { return findByName(getAll(), name); }
