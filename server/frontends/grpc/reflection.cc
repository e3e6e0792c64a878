#include "server/frontends/grpc/reflection.h"

#include <algorithm>

#include <absl/status/status.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>

namespace tessera::server {
namespace {

namespace reflection = grpc::reflection::v1alpha;
using google::protobuf::FileDescriptor;

// The file first, and then all that it imports. False for null.
bool AddFiles(const FileDescriptor* first, reflection::ServerReflectionResponse& response) {
  if (first == nullptr) return false;
  std::vector<const FileDescriptor*> files = {first};
  for (size_t next = 0; next < files.size(); ++next) {
    const FileDescriptor& file = *files[next];
    google::protobuf::FileDescriptorProto proto;
    file.CopyTo(&proto);
    response.mutable_file_descriptor_response()->add_file_descriptor_proto(
        proto.SerializeAsString());
    for (int i = 0; i < file.dependency_count(); ++i) {
      if (std::ranges::find(files, file.dependency(i)) == files.end())
        files.push_back(file.dependency(i));
    }
  }
  return true;
}

}  // namespace

reflection::ServerReflectionResponse Reflect(const reflection::ServerReflectionRequest& request,
                                             const std::vector<std::string>& services) {
  const auto& pool = *google::protobuf::DescriptorPool::generated_pool();
  reflection::ServerReflectionResponse response;
  response.set_valid_host(request.host());
  *response.mutable_original_request() = request;
  bool is_found = false;  // No message of ours has extensions.
  if (request.has_list_services()) {
    for (const std::string& service : services)
      response.mutable_list_services_response()->add_service()->set_name(service);
    is_found = true;
  } else if (request.has_file_by_filename()) {
    is_found = AddFiles(pool.FindFileByName(request.file_by_filename()), response);
  } else if (request.has_file_containing_symbol()) {
    is_found = AddFiles(pool.FindFileContainingSymbol(request.file_containing_symbol()), response);
  } else if (const std::string& type = request.all_extension_numbers_of_type();
             pool.FindMessageTypeByName(type) != nullptr) {
    response.mutable_all_extension_numbers_response()->set_base_type_name(type);
    is_found = true;
  }
  if (!is_found) {
    response.mutable_error_response()->set_error_code(
        static_cast<int>(absl::StatusCode::kNotFound));
    response.mutable_error_response()->set_error_message("there is no such file or symbol");
  }
  return response;
}

}  // namespace tessera::server
