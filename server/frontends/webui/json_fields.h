#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include <absl/status/statusor.h>
#include <nlohmann/json.hpp>

namespace tessera::server {

absl::StatusOr<nlohmann::json> ParseJsonObject(const std::string& text);

// Whether a value asks for nothing: null, false, 0, "", "None", or a list or object of only those.
bool IsOff(const nlohmann::json& value);

// Reads an object's members as a web UI does: null is absent, and a number or a flag may come as
// text. The first fault goes to `status`. Both arguments must outlive this.
class JsonFields {
 public:
  // `prefix` stands before each name in errors.
  JsonFields(const nlohmann::json& object, absl::Status& status, std::string prefix = "");

  // Null if absent.
  const nlohmann::json& operator[](const std::string& name) const;
  JsonFields Within(const std::string& name, const nlohmann::json& object) const;

  std::string Text(const std::string& name) const;
  std::optional<double> Number(const std::string& name) const;
  std::optional<int32_t> Whole(const std::string& name) const;
  bool Flag(const std::string& name, bool fallback = false) const;
  // The bytes that `value` has in base64, bare or as a data: URL. Empty if it is null or "".
  std::string File(const std::string& name, const nlohmann::json& value) const;

  void Check(const absl::Status& status) const { status_.Update(status); }
  void Refuse(const std::string& name, const std::string& why) const;
  void RefuseIfOn(const std::string& name, const std::string& why) const;

 private:
  const nlohmann::json& object_;
  absl::Status& status_;
  const std::string prefix_;
};

}  // namespace tessera::server
