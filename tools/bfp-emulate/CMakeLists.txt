bfp_add_tool(bfp-emulate Arguments.cpp bfp-emulate.cpp LINK BfpEmulator)
