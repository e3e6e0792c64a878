#include "common/net/grpc_status.h"

#include <string>

#include <absl/strings/cord.h>
#include <google/protobuf/util/time_util.h>

#include "tessera/details/v1/details.pb.h"

namespace tessera {
namespace {

using google::protobuf::util::TimeUtil;

constexpr const char* kRetryInfoType = "type.googleapis.com/google.rpc.RetryInfo";

}  // namespace

// The two libraries number their status codes alike.
grpc::Status ToGrpc(const absl::Status& status) {
  details::v1::Status rich;
  rich.set_code(status.raw_code());
  rich.set_message(std::string(status.message()));
  status.ForEachPayload([&](absl::string_view type, const absl::Cord& payload) {
    google::protobuf::Any& detail = *rich.add_details();
    detail.set_type_url(std::string(type));
    detail.set_value(std::string(payload));
  });
  return {static_cast<grpc::StatusCode>(status.code()), rich.message(),
          rich.details().empty() ? "" : rich.SerializeAsString()};
}

absl::Status FromGrpc(const grpc::Status& status) {
  absl::Status converted(static_cast<absl::StatusCode>(status.error_code()),
                         status.error_message());
  details::v1::Status rich;
  rich.ParseFromString(status.error_details());
  for (const auto& detail : rich.details()) {
    converted.SetPayload(detail.type_url(), absl::Cord(detail.value()));
  }
  return converted;
}

absl::Status OverloadedError(const std::string& message, absl::Duration retry_delay) {
  details::v1::RetryInfo info;
  *info.mutable_retry_delay() =
      TimeUtil::MillisecondsToDuration(absl::ToInt64Milliseconds(retry_delay));
  absl::Status status = absl::ResourceExhaustedError(message);
  status.SetPayload(kRetryInfoType, absl::Cord(info.SerializeAsString()));
  return status;
}

std::optional<absl::Duration> RetryDelayOf(const absl::Status& status) {
  const auto payload = status.GetPayload(kRetryInfoType);
  details::v1::RetryInfo info;
  if (!payload || !info.ParseFromString(std::string(*payload))) return std::nullopt;
  return absl::Milliseconds(TimeUtil::DurationToMilliseconds(info.retry_delay()));
}

}  // namespace tessera
