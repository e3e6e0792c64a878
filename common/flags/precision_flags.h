// The flags that say in which types a model runs, for the server, the planner and the tools.
#pragma once

#include <optional>
#include <string>

#include "common/flags/command_line.h"

namespace tessera {

class PrecisionFlags {
 public:
  void AddTo(CLI::App& app, const std::string& dtype_help) {
    Spellings<Precision> dtypes = {{"fp8", kFp8Precision}};
    for (const auto& [name, dtype] : kDtypes) dtypes[name] = {dtype};
    AddChoice(app, "--dtype", dtype_, dtypes, dtype_help);
    AddChoice(app, "--quantize", quantize_, kQuantizations,
              "The denoiser's matrices; --dtype fp8 is fp16 with this (default: none)");
  }

  // Throws CLI::ValidationError. `fallback` stands in for a missing --dtype.
  Precision Read(Dtype fallback) const {
    Precision precision = dtype_.value_or(Precision{fallback});
    if (precision == kFp8Precision && quantize_ == Quantize::kNone) {
      throw CLI::ValidationError("--quantize none",
                                 "--dtype fp8 is fp16 with --quantize fp8; use --dtype fp16");
    }
    precision.quantize = quantize_.value_or(precision.quantize);
    return precision;
  }

  bool has_dtype() const { return dtype_.has_value(); }

 private:
  std::optional<Precision> dtype_;
  std::optional<Quantize> quantize_;
};

}  // namespace tessera
