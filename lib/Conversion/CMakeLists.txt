bfp_add_library(BfpConversion
  Bufferize.cpp
  CheckSizes.cpp
  EntryPoints.cpp
  GenerateKernels.cpp
  LegalizeFloats.cpp
  Rearrange.cpp
  SplitParts.cpp
  SplitTensor.cpp
  LINK BfpCodegenX86 BfpTransforms)
