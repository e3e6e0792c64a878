#pragma once

#include <string>

#include <absl/status/statusor.h>

namespace tessera {

// A worker's place along each axis of a mesh.
struct Coordinates {
  int replica = 0;
  int cfg = 0;
  int pipeline = 0;
  int patch = 0;
  int sequence = 0;
  int tensor = 0;

  int band() const { return patch + sequence; }
};

// How many ways the workers split the work along each axis. A replica's workers are a "group".
struct Mesh {
  static constexpr int kMaxWorkers = 256;

  int replica = 1;
  int cfg = 1;
  int pipeline = 1;
  int patch = 1;
  int sequence = 1;
  int tensor = 1;
  // `patch` was given as `bands`, which in an elastic layout leaves the axis to each model.
  bool model_chooses_axis = false;

  // Reads `--parallel`, such as "cfg=2,patch=4". The empty text is one worker.
  static absl::StatusOr<Mesh> Parse(const std::string& layout);

  // The layout for `devices` devices that changes no image: where the count is even, pairs share a
  // request along the axis `pair`, and the rest are replicas.
  static Mesh ForDevices(int devices, int Mesh::*pair = &Mesh::cfg);

  // `patch` and `sequence` both give each rank a band of the image, and differ in how attention
  // sees the other bands. A layout has at most one of them.
  int bands() const { return patch * sequence; }
  int group_size() const { return cfg * pipeline * bands() * tensor; }
  int size() const { return replica * group_size(); }

  // Later axes vary faster, so that the ranks that talk most have neighbouring devices.
  Coordinates Locate(int rank) const;

  // The inverse of Parse.
  std::string ToString() const;
};

struct Axis {
  const char* name;
  int Mesh::*size;
  int Coordinates::*position;
};

inline constexpr Axis kReplicaAxis = {"replica", &Mesh::replica, &Coordinates::replica};
inline constexpr Axis kCfgAxis = {"cfg", &Mesh::cfg, &Coordinates::cfg};
inline constexpr Axis kPipelineAxis = {"pipeline", &Mesh::pipeline, &Coordinates::pipeline};
inline constexpr Axis kPatchAxis = {"patch", &Mesh::patch, &Coordinates::patch};
inline constexpr Axis kSequenceAxis = {"sequence", &Mesh::sequence, &Coordinates::sequence};
inline constexpr Axis kTensorAxis = {"tensor", &Mesh::tensor, &Coordinates::tensor};

}  // namespace tessera
