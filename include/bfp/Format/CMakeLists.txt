bfp_tablegen(Rules.td
  Rules.h.inc -gen-enum-decls
  Rules.cpp.inc -gen-enum-defs)
