tessera_library(planner
  SOURCES activations.cc costs.cc memory.cc search.cc structure_json.cc
  DEPS tessera_common nlohmann_json::nlohmann_json)
