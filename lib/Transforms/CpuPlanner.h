#ifndef BFP_LIB_TRANSFORMS_CPUPLANNER_H
#define BFP_LIB_TRANSFORMS_CPUPLANNER_H

#include "bfp/Dialect/Bfp.h"
#include "bfp/Target/Target.h"

namespace mlir::bfp {

/// Picks the fastest atom that keeps the numerics, and the schedules around it.
CpuPlanAttr planCpuMatmul(MatmulOp op, const Target &target);

} // namespace mlir::bfp

#endif // BFP_LIB_TRANSFORMS_CPUPLANNER_H
