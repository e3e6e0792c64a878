tessera_library(planner
  SOURCES costs.cc search.cc structure_json.cc
  DEPS tessera_common nlohmann_json::nlohmann_json)
