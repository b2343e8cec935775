bfp_add_library(BfpFormat
  Codec.cpp
  Encoding.cpp
  Format.cpp
  ScaleRules.cpp
  Spelling.cpp)
