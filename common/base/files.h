#pragma once

#include <filesystem>
#include <string>

#include <absl/status/statusor.h>

namespace tessera {

// All of a file or a pipe. One past `most_bytes`, a whole number of MiB, is refused by name without
// being read to its end.
absl::StatusOr<std::string> ReadBytes(const std::filesystem::path& file, size_t most_bytes);

// A small file of UTF-8, less its byte order mark. Anything else is refused, with the cause.
absl::StatusOr<std::string> ReadText(const std::filesystem::path& file);

// The name that `file`'s symbolic links end at, which need not exist. A descriptor's, such as
// /proc/self/fd/1, counts as an end.
std::filesystem::path FollowLinks(std::filesystem::path file);

// Whether writing to `file` replaces nothing: it is a pipe, a device, or an open descriptor such as
// /dev/stdout.
bool IsStream(const std::filesystem::path& file);

// Tells early whether WriteWhole can be expected to succeed. Changes nothing.
absl::Status CheckWritable(const std::filesystem::path& file);

// Replaces a file in one move: a reader, or a failure, leaves either the old one or the new one.
// Links are followed, and a stream is added to.
absl::Status WriteWhole(const std::filesystem::path& file, const std::string& bytes);

// As WriteWhole, but ALREADY_EXISTS in place of replacing a file, however late that appears. The
// bytes are on the disk before the name is, so that a crash leaves no empty file.
absl::Status WriteNew(const std::filesystem::path& file, const std::string& bytes);

// Flushes standard output, and tells whether all that was printed has been written. A program whose
// result goes there calls this before it reports success.
absl::Status FlushOutput();

// Makes a folder for this user alone, whose name is `prefix` and six random characters.
absl::StatusOr<std::filesystem::path> MakeNewFolder(const std::filesystem::path& prefix);

}  // namespace tessera
