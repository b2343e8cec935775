#ifndef BFP_DIALECT_BFPOPS_TD
#define BFP_DIALECT_BFPOPS_TD

include "bfp/Dialect/ComputeOps.td"
include "bfp/Dialect/Plans.td"
include "bfp/Dialect/QuantizationOps.td"
include "bfp/Dialect/StorageOps.td"

#endif // BFP_DIALECT_BFPOPS_TD
