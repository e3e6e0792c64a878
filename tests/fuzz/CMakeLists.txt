option(TESSERA_FUZZ "Build the libFuzzer programs, which need Clang (see tools/fuzz.sh)" OFF)

# tessera_fuzzer(NAME SOURCES ... DEPS ...) defines NAME_fuzzer from NAME_fuzzer.cc. SOURCES, from
# the repository's root, are compiled into it, so that only the code under test is built and all of
# it is instrumented. Without TESSERA_FUZZ the target is there for clang-tidy alone.
function(tessera_fuzzer name)
  cmake_parse_arguments(arg "" "" "SOURCES;DEPS" ${ARGN})
  set(target ${name}_fuzzer)
  if(TESSERA_FUZZ)
    list(TRANSFORM arg_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/)
    add_executable(${target} ${target}.cc ${arg_SOURCES})
    set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
    target_compile_options(${target} PRIVATE ${sanitizers} -O1 -gline-tables-only)
    target_compile_definitions(${target} PRIVATE _GLIBCXX_ASSERTIONS)
    target_link_options(${target} PRIVATE ${sanitizers})
  else()
    add_library(${target} OBJECT EXCLUDE_FROM_ALL ${target}.cc)
  endif()
  target_link_libraries(${target} PRIVATE ${arg_DEPS})
endfunction()

tessera_fuzzer(safetensors
  SOURCES worker/weights/input_file.cc worker/weights/safetensors.cc worker/weights/stored_tensor.cc
  DEPS libtorch absl::strings nlohmann_json::nlohmann_json)

tessera_fuzzer(gguf
  SOURCES worker/weights/ggml_formats.cc worker/weights/gguf.cc worker/weights/input_file.cc
          worker/weights/stored_tensor.cc
  DEPS libtorch absl::strings)

tessera_fuzzer(tokenizer
  SOURCES worker/models/tokenizers/added_tokens.cc worker/models/tokenizers/byte_pairs.cc worker/models/tokenizers/clip_tokenizer.cc
          worker/models/tokenizers/gpt2_tokenizer.cc worker/weights/config.cc worker/weights/input_file.cc
  DEPS absl::flat_hash_map absl::strings ICU::uc ICU::i18n nlohmann_json::nlohmann_json)

tessera_fuzzer(validation
  SOURCES common/base/limits.cc common/base/text.cc common/job/job_spec.cc
          server/requests/uploads.cc server/requests/validation.cc
  DEPS tessera_media absl::random_random absl::statusor absl::str_format ICU::uc protobuf::libprotobuf)
if(TESSERA_FUZZ)
  # The messages without their services, instrumented so that the fuzzer learns the fields.
  set(protos tessera/v1/tessera tessera/worker/v1/worker)
  list(TRANSFORM protos REPLACE ".+" "${PROJECT_SOURCE_DIR}/proto/\\0.proto" OUTPUT_VARIABLE inputs)
  list(TRANSFORM protos REPLACE ".+" "${CMAKE_CURRENT_BINARY_DIR}/\\0.pb.cc" OUTPUT_VARIABLE messages)
  add_custom_command(
    OUTPUT ${messages}
    BYPRODUCTS tessera/v1/tessera.pb.h tessera/worker/v1/worker.pb.h
    COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR}/proto --cpp_out . ${inputs}
    DEPENDS ${inputs}
    VERBATIM)
  set_source_files_properties(${messages} PROPERTIES COMPILE_OPTIONS -w)
  target_sources(validation_fuzzer PRIVATE ${messages})
  target_include_directories(validation_fuzzer SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
else()
  target_link_libraries(validation_fuzzer PRIVATE tessera_worker_proto)
endif()
