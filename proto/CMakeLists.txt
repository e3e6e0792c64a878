# tessera_proto(NAME ROOT FILE DEPS...) compiles ROOT/FILE.proto, with its services.
function(tessera_proto name root file)
  set(out ${CMAKE_CURRENT_BINARY_DIR})
  set(generated ${out}/${file}.pb.cc ${out}/${file}.pb.h
                ${out}/${file}.grpc.pb.cc ${out}/${file}.grpc.pb.h)
  add_custom_command(
    OUTPUT ${generated}
    COMMAND protobuf::protoc -I ${root} --cpp_out ${out} --grpc_out ${out}
            --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin> ${root}/${file}.proto
    DEPENDS ${root}/${file}.proto
    VERBATIM)
  add_library(tessera_${name} STATIC ${generated})
  target_include_directories(tessera_${name} SYSTEM PUBLIC ${out})
  target_compile_options(tessera_${name} PRIVATE -w)
  set_target_properties(tessera_${name} PROPERTIES UNITY_BUILD OFF)
  target_link_libraries(tessera_${name} PUBLIC gRPC::grpc++ protobuf::libprotobuf ${ARGN})
endfunction()

tessera_proto(api_proto ${CMAKE_CURRENT_SOURCE_DIR} tessera/v1/tessera)
tessera_proto(worker_proto ${CMAKE_CURRENT_SOURCE_DIR} tessera/worker/v1/worker tessera_api_proto)

tessera_proto(details_proto ${CMAKE_CURRENT_SOURCE_DIR} tessera/details/v1/details)

# The server implements gRPC's standard services itself.
find_path(GRPC_PROTO_DIR grpc/health/v1/health.proto PATH_SUFFIXES share/grpc-proto
          PATHS /usr /usr/local REQUIRED)
tessera_proto(health_proto ${GRPC_PROTO_DIR} grpc/health/v1/health)
tessera_proto(reflection_proto ${GRPC_PROTO_DIR} grpc/reflection/v1alpha/reflection)
