tessera_library(diagnostics ATEN
  SOURCES forked_ranks.cc tools.cc verify.cc
  DEPS tessera_engine tessera_planner CLI11::CLI11)
