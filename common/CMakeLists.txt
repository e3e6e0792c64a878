tessera_library(common
  SOURCES child_process.cc digest.cc files.cc gpu_host.cc launcher.cc layout.cc limits.cc log.cc
          log_relay.cc mesh.cc model_files.cc model_fingerprint.cc model_location.cc
          nccl_environment.cc partition.cc plain_text.cc secrets.cc structure.cc text.cc tiling.cc
  DEPS absl::statusor absl::strings absl::str_format absl::time ICU::uc
       nlohmann_json::nlohmann_json OpenSSL::Crypto Threads::Threads)
target_compile_definitions(tessera_common PRIVATE TESSERA_HAS_CUDA=$<BOOL:${TESSERA_CUDA}>)

add_subdirectory(net)
add_subdirectory(pictures)
add_subdirectory(planner)
add_subdirectory(settings)
