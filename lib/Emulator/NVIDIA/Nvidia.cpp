#include "Emulator/NVIDIA/Nvidia.h"

namespace mlir::bfp::emulator {

const Architecture &getNvidiaArchitecture() {
  // 32 banks serve 128 bytes a cycle: a warp, half a warp or a quarter of one.
  static const std::vector<BankRule> banks = {BankRule::inRuns(4, 32, 32),
                                              BankRule::inRuns(8, 32, 16),
                                              BankRule::inRuns(16, 32, 8)};
  static const Architecture architecture = {
      .kernelConvention = llvm::CallingConv::PTX_Kernel,
      .intrinsicPrefix = "llvm.nvvm.",
      .waveSize = nvidia::kWarpSize,
      .maxGrid = {INT32_MAX, UINT16_MAX, UINT16_MAX},
      // CUTLASS 4.7, sm120_smem_capacity_bytes.
      .maxSharedBytes = 101376,
      .maxAlignment = 16,
      .isLockstep = false,
      .storesNeedWait = false,
      .readBanks = banks,
      .writeBanks = banks,
      .models = {nvidia::getConversionModels(), nvidia::getCopyModels(),
                 nvidia::getMmaModels(), nvidia::getWarpModels()},
      .lowerToIntrinsics = nvidia::lowerInlinePtx};
  return architecture;
}

} // namespace mlir::bfp::emulator
