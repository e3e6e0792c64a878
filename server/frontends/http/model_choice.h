// Finds the model that a caller means, for the APIs that have their own ways to name one.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "server/requests/request_processor.h"

namespace tessera::server {

// No path is longer.
inline constexpr size_t kMaxModelNameBytes = 4096;

// It is kept for as long as the lookup takes, even if the caller goes, so it must be small.
struct ModelQuery {
  std::string name;  // As in GenerateRequest.
  // If set, gives the name in its place. That costs a look at the disk.
  std::function<absl::StatusOr<std::string>(const v1::ModelList&)> choose;
};

struct ChosenModel {
  v1::ModelInfo info;
  v1::ModelList among;  // What `choose` was given, if there was one.
};

// Both reply once, on any thread. The first may wait for a worker to open the model.
void ChooseModel(RequestProcessor& processor, const std::string& key, ModelQuery query,
                 RequestProcessor::Reply<ChosenModel> reply);
// UNAVAILABLE while the server starts or stops, since clients ask for a list to see if it is up.
void ListServedModels(RequestProcessor& processor, const std::string& key,
                      RequestProcessor::Reply<v1::ModelList> reply);

// Says that `given` in that field is none of `models`, or else which of them it could be.
std::string NoSuchModel(const std::string& field, const std::string& given,
                        const v1::ModelList& models, const std::vector<std::string>& matches);

// INVALID_ARGUMENT, with the route to use, unless that is images.
absl::Status CheckMakesImages(const std::string& name, v1::Task task);

// Makes the error of a model that cannot be loaded a 424, and leaves others as they are. With a
// 5xx, proxies would count it against the whole server, and clients would send the request again.
absl::Status WithLoadFailureStatus(const absl::Status& error);

}  // namespace tessera::server
