#include "server/requests/model_finder.h"

#include <map>
#include <utility>
#include <vector>

#include <absl/time/clock.h>

#include "common/base/text.h"
#include "common/model_files/folder_walk.h"
#include "common/model_files/model_catalog.h"
#include "server/requests/checks.h"

namespace tessera::server {

ModelFinder::ModelFinder(EventLoop& loop, Coordinator& coordinator)
    : loop_(loop), coordinator_(coordinator) {
  if (coordinator.options().files.has_several_models()) disk_.emplace();
}

void ModelFinder::Find(const FairExecutor::Owner& owner, const std::string& name,
                       std::function<void(const absl::StatusOr<ModelPtr>&)> found) {
  const ModelPtr& first = coordinator_.models().default_model();
  if (name.empty() || name == first->name) return found(first);
  constexpr size_t kLongestName = 4096;  // That of a path.
  if (name.size() > kLongestName)
    return found(Invalid("model of ", name.size(), " bytes: must be at most ", kLongestName));
  if (!disk_) {
    return found(Invalid("model ", OneLine(SomeNames({name})), ": there is none of that name",
                         DidYouMean(name, {first->name}), "; there are: ", first->name));
  }
  disk_->Post({owner.key, owner.priority}, [this, name, found = std::move(found)]() mutable {
    loop_.Post([this, name, found = std::move(found),
                entry = FindModel(coordinator_.options().files, name)] {
      ModelRegistry& models = coordinator_.models();
      if (entry.ok()) return found(models.VersionOf(*entry, absl::Now()));
      if (const auto gone = models.current().find(name); gone != models.current().end())
        models.Retire(*gone->second);
      found(entry.status());
    });
  });
}

void ModelFinder::Open(const Caller& caller, const std::string& name, Found found) {
  if (!coordinator_.availability().ok()) {
    const ModelPtr& first = coordinator_.models().default_model();
    return found(name.empty() || name == first->name ? first : nullptr,
                 coordinator_.availability());
  }
  Find(caller.owner, name,
       [this, caller, found = std::move(found)](const absl::StatusOr<ModelPtr>& model) {
         if (!model.ok()) return found(nullptr, model.status());
         if (caller.is_abandoned()) return found(*model, absl::CancelledError());
         coordinator_.WhenOpen(*model, caller.owner.call, std::bind_front(found, *model));
       });
}

void ModelFinder::List(const std::string& key, std::function<void(const v1::ModelList&)> reply) {
  ModelRegistry& models = coordinator_.models();
  auto answer = [&models, reply = std::move(reply)](const std::vector<std::string>& names) {
    v1::ModelList list;
    for (const std::string& name : names) *list.add_models() = models.StatusOf(name);
    reply(list);
  };
  if (!disk_) return answer({models.default_model()->name});

  // What is known of a file says nothing of one that has replaced it.
  std::map<std::string, std::string> stamps;
  for (const auto& [name, model] : models.current()) stamps[name] = model->stamp;
  disk_->Post({key}, [this, &models, stamps, answer = std::move(answer)]() mutable {
    const ModelFiles& files = coordinator_.options().files;
    std::erase_if(stamps, [&](const auto& known) {
      const absl::StatusOr<CatalogEntry> entry = FindModel(files, known.first);
      return entry.ok() && entry->stamp == known.second;
    });
    loop_.Post([&models, stamps, names = ListModelNames(files), answer = std::move(answer)] {
      for (const auto& [name, stamp] : stamps) {
        const auto known = models.current().find(name);
        if (known != models.current().end() && known->second->stamp == stamp)
          models.Retire(*known->second);
      }
      answer(names);
    });
  });
}

void ModelFinder::ReadAhead() {
  for (const auto& [name, location] : coordinator_.options().files.other_models) {
    Find({}, name, [this](const absl::StatusOr<ModelPtr>& model) {
      if (model.ok()) coordinator_.ReadAhead(*model);
    });
  }
}

}  // namespace tessera::server
