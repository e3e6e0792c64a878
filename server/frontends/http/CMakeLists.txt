# Apart, since RESTinio's headers are slow to compile. Its parsers need nothing linked.
tessera_library(multipart SOURCES multipart.cc DEPS absl::statusor absl::str_format)
target_link_libraries(tessera_multipart PRIVATE fmt::fmt-header-only)
target_include_directories(tessera_multipart SYSTEM PRIVATE ${restinio_include})

tessera_library(http
  SOURCES field_names.cc field_reader.cc message_fields.cc model_choice.cc origin.cc proto_json.cc
          proto_schema.cc
  DEPS tessera_multipart tessera_requests)
