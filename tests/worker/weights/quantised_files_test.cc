// GGUF and fp8 files. tests/models/transformer_files_test.py compares each format with a reference.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <gmock/gmock.h>

#include "tests/support/files.h"
#include "tests/support/tensors.h"
#include "worker/weights/checkpoint.h"
#include "worker/weights/gguf.h"
#include "worker/weights/stored_tensor.h"

namespace tessera::testing {
namespace {

using ::testing::HasSubstr;
using weights::Checkpoint;
using weights::Packing;
using weights::Selection;
using weights::TensorMap;
using weights::WeightFiles;

template <typename... Numbers>
std::string LittleEndian(Numbers... numbers) {
  return (std::string(reinterpret_cast<const char*>(&numbers), sizeof numbers) + ...);
}

std::string RawBytes(const at::Tensor& tensor) {
  return {static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes()};
}

std::string GgufText(const std::string& text) { return LittleEndian(text.size()) + text; }

std::string GgufMatrix(const std::string& name, int64_t rows, int64_t columns, int32_t type,
                       int64_t offset = 0) {
  return GgufText(name) + LittleEndian(2, columns, rows, type, offset);
}

std::string Gguf(const std::vector<std::string>& settings, const std::vector<std::string>& tensors,
                 const std::string& data) {
  std::string header = absl::StrCat("GGUF", LittleEndian(3, tensors.size(), settings.size()),
                                    absl::StrJoin(settings, ""), absl::StrJoin(tensors, ""));
  header.resize((header.size() + 31) / 32 * 32);
  return header + data;
}

constexpr int32_t kGgmlQ8 = 8;

// The blocks of a random matrix in Q8_0, and its values.
std::pair<std::string, at::Tensor> RandomQ8(int64_t rows, int64_t columns) {
  const at::Tensor scales = at::rand({rows * columns / 32, 1}).to(at::kHalf);
  const at::Tensor codes = at::randint(-128, 128, {scales.size(0), 32}, at::kChar);
  return {RawBytes(at::cat({scales.view(at::kChar), codes}, 1)),
          (scales.to(at::kFloat) * codes).view({rows, columns})};
}

std::string TrueShape(const std::string& name, int32_t rows, int32_t columns) {
  return GgufText("comfy.gguf.orig_shape." + name) + LittleEndian(9, 5, int64_t{2}, rows, columns);
}

class QuantisedFile : public ::testing::Test {
 protected:
  WeightFiles OpenGguf(const std::string& bytes) const {
    WriteFile(folder / "a.gguf", bytes);
    return WeightFiles::Open(folder / "a.gguf");
  }

  WeightFiles OpenSafetensors(const TensorMap& tensors, const std::string& metadata = "{}") const {
    const std::map<at::ScalarType, std::string> names = {
        {at::kFloat, "F32"}, {at::kBFloat16, "BF16"},         {at::kByte, "U8"},
        {at::kChar, "I8"},   {at::kFloat8_e4m3fn, "F8_E4M3"}, {at::kFloat8_e5m2, "F8_E5M2"}};
    std::string header = R"({"__metadata__":)" + metadata;
    std::string data;
    for (const auto& [name, tensor] : tensors) {
      absl::StrAppend(&header, ",\"", name, R"(":{"dtype":")", names.at(tensor.scalar_type()),
                      R"(","shape":[)", absl::StrJoin(tensor.sizes(), ","), R"(],"data_offsets":[)",
                      data.size(), ",", data.size() + tensor.nbytes(), "]}");
      data += RawBytes(tensor);
    }
    WriteFile(folder / "a.safetensors", GgufText(header + "}") + data);
    return WeightFiles::Open(folder / "a.safetensors");
  }

  // Through packings and selections whose runs start and end anywhere. `values` has 14n rows.
  static void ExpectEveryPart(const WeightFiles& file, const at::Tensor& values) {
    const int64_t seventh = values.size(0) / 7;
    for (const auto& [its_packing, parameter] : std::vector<std::pair<Packing, at::Tensor>>{
             {{}, values},
             {{.first = 2, .parts = 7}, values.narrow(0, 2 * seventh, seventh)},
             {{.first = 3, .count = 4, .parts = 7}, values.narrow(0, 3 * seventh, 4 * seventh)},
             {Packing::SwappedHalves(), values.roll(values.size(0) / 2, 0)}}) {
      const auto checkpoint =
          Checkpoint::Of(file, [packing = its_packing](const std::string& name) {
            return std::vector<weights::StoredName>{{name, packing}};
          });
      const int64_t rows = parameter.size(0);
      for (const Selection& selection :
           {Selection{}, Selection{0, {{1, rows - 2}}}, Selection{0, {{rows / 2 - 1, 3}, {0, 2}}},
            Selection{1, {{33, 5}, {3, 7}}}}) {
        const auto read = [&](const at::TensorOptions& options) {
          return checkpoint->Read("a.weight", parameter.sizes(), options, selection);
        };
        const at::Tensor expected = weights::Select(parameter, selection);
        EXPECT_TRUE(read(at::kFloat).equal(expected));
        EXPECT_TRUE(read(at::kBFloat16).equal(expected.to(at::kBFloat16)));
        EXPECT_EQ(read(at::kMeta).sizes(), expected.sizes());
      }
    }
  }

  ScratchFolder folder;
};

TEST_F(QuantisedFile, GivesAnyPartOfAGgufTensorOfSeveralSlabsWhoseRowsSplitBlocks) {
  const auto [blocks, values] = RandomQ8(int64_t{14} * 160, 1001);
  ExpectEveryPart(
      OpenGguf(Gguf({TrueShape("a.weight", 14 * 160, 1001)},
                    {GgufMatrix("a.weight", values.numel() / 32, 32, kGgmlQ8)}, blocks)),
      values);
}

TEST_F(QuantisedFile, GivesAnyPartOfASafetensorsWeightWithAnyScale) {
  for (const auto type : {at::kFloat8_e4m3fn, at::kFloat8_e5m2, at::kBFloat16, at::kFloat}) {
    const at::Tensor weight = at::randn({28, 40}).to(type);
    ExpectEveryPart(OpenSafetensors({{"a.weight", weight}}), weight.to(at::kFloat));
    for (const auto& [key, scale] :
         {std::pair("a.scale_weight", at::rand({})), {"a.weight_scale", at::rand({28, 1})}}) {
      const WeightFiles file =
          OpenSafetensors({{"a.weight", weight}, {key, scale}, {"a.input_scale", at::rand({})}});
      EXPECT_EQ(Checkpoint::Of(file)->stored_parameters(), weight.numel());
      ExpectEveryPart(file, weight.to(at::kFloat) * scale);
    }
  }
}

TEST_F(QuantisedFile, HasOneDigestWhateverIsReadWhichFollowsTheScales) {
  const auto digest = [&](float scale, int64_t first_row) {
    weights::FileLog log;
    Checkpoint::Of(OpenSafetensors({{"a.weight", at::ones({1000, 1000}).to(at::kFloat8_e4m3fn)},
                                    {"a.weight_scale", at::full({}, scale, at::kFloat)}}))
        ->Read("a.weight", {1000, 1000}, at::kFloat, {0, {{first_row, 300}}});
    return log.files().at(0)->Digest();
  };
  EXPECT_EQ(digest(1, 0), digest(1, 700));
  EXPECT_NE(digest(1, 0), digest(2, 0));
}

TEST_F(QuantisedFile, NamesAQuantisationThatIsNotImplemented) {
  const at::Tensor fp8 = at::ones({4, 4}).to(at::kFloat8_e4m3fn);
  const at::Tensor bytes = at::ones({4, 2}, at::kByte);
  const at::Tensor one = at::ones({1});
  const auto text = [](const std::string& json) {
    return at::tensor(std::vector<uint8_t>(json.begin(), json.end()));
  };
  for (const auto& [weight, key, tensor, message] :
       std::vector<std::tuple<at::Tensor, std::string, at::Tensor, std::string>>{
           {bytes, "a.weight.quant_state.bitsandbytes__nf4", bytes, "is quantised as nf4"},
           {bytes, "a.weight_scale_2", one, "is quantised as nvfp4"},
           {bytes.to(at::kChar), "a.weight_scale", one, "is quantised as int8"},
           {fp8, "a.weight_scale", at::ones({2, 2}), "a scale for each block"},
           {fp8, "a.weight_scale_inv", one, "scales of an unknown kind (see a.weight_scale_inv)"},
           {fp8, "a.weight_scale", one / 0, "a.weight_scale is not finite"},
           {fp8, "a.comfy_quant", text(R"({"format": "mxfp8"})"), "is quantised as mxfp8"},
           {fp8, "a.comfy_quant", text("{"), "is not valid JSON"},
           {fp8, "a.comfy_quant", one, "must be the bytes of a short JSON text"}}) {
    const TensorMap tensors = {{"a.weight", weight}, {key, tensor}};
    EXPECT_THAT(ModelErrorOf([&] { OpenSafetensors(tensors); }), HasSubstr(message));
  }
  const std::string metadata =
      R"({"_quantization_metadata": "{\"layers\": {\"a\": {\"format\": \"nvfp4\"}}}"})";
  EXPECT_THAT(ModelErrorOf([&] {
                OpenSafetensors({{"a.weight", bytes}}, metadata);
              }),
              HasSubstr("is quantised as nvfp4"));
}

TEST_F(QuantisedFile, NamesWhatIsWrongWithAGgufHeader) {
  const std::string w = GgufMatrix("w", 1, 32, kGgmlQ8);
  const std::string data(200, 0);
  constexpr int64_t kHuge = int64_t{1} << 62;
  for (const auto& [its_bytes, message] : std::vector<std::pair<std::string, std::string>>{
           {data, "is not a GGUF file"},
           {"GGUF" + LittleEndian(1) + data, "is of GGUF version 1"},
           {"GGUF" + LittleEndian(3, kHuge) + data, "4611686018427387904 tensors"},
           {Gguf({LittleEndian(kHuge)}, {w}, data), "bytes to a name"},
           {Gguf({GgufText("a") + LittleEndian(9, 10, kHuge)}, {w}, data), "bytes long"},
           {Gguf({GgufText("a") + LittleEndian(9, 9, int64_t{1})}, {w}, data), "of the type 9"},
           {Gguf({GgufText("general.alignment") + LittleEndian(4, 0)}, {w}, data), "power of two"},
           {Gguf({GgufText("split.count") + LittleEndian(2, int16_t{3})}, {w}, data), "3 parts"},
           {Gguf({TrueShape("w", 2, 32)}, {w}, data), "contradicts its size"},
           {Gguf({TrueShape("w", -1, -32)}, {w}, data), "contradicts its size"},
           {Gguf({}, {GgufMatrix("w", 1, 256, 11)}, data), "w has the type Q3_K, which is not"},
           {Gguf({}, {GgufMatrix("w", 1, 32, 99)}, data), "w has the type 99"},
           {Gguf({}, {GgufMatrix("w", 1, 33, kGgmlQ8)}, data), "shape [1, 33] in Q8_0"},
           {Gguf({}, {GgufMatrix("w", kHuge, 4, 0)}, data), "cannot have the shape"},
           {Gguf({}, {GgufMatrix("w", 1, 1, 0, -32)}, data), "cannot start at"},
           {Gguf({}, {GgufMatrix("\xff", 1, 1, 0)}, data), "not plain ASCII"},
           {Gguf({}, {w, GgufMatrix("v", 1, 1, 0, 32)}, data), "v overlaps another"},
           {Gguf({}, {w, GgufMatrix("w", 1, 1, 0, 64)}, data), "w is there twice"}}) {
    EXPECT_THAT(ModelErrorOf([&, bytes = its_bytes] { OpenGguf(bytes); }), HasSubstr(message));
  }
}

TEST_F(QuantisedFile, AGgufFileCutOrChangedAnywhereIsRefusedOrReadable) {
  const std::string whole =
      Gguf({GgufText("general.architecture") + LittleEndian(8) + GgufText("flux"),
            GgufText("words") + LittleEndian(9, 8, int64_t{2}) + GgufText("a") + GgufText("bc"),
            TrueShape("w", 2, 16)},
           {GgufMatrix("v", 1, 8, 0), GgufMatrix("w", 1, 32, kGgmlQ8, 32)},
           std::string(32, 0) + RandomQ8(1, 32).first);
  EXPECT_EQ(OpenGguf(whole).metadata.at(weights::kGgufArchitecture), "flux");
  for (size_t at = 1; at < whole.size(); ++at) {
    EXPECT_THAT(ModelErrorOf([&] { OpenGguf(whole.substr(0, at)); }), HasSubstr("is truncated"));
    for (const char byte : {'\0', '\x01', '\x7f', '\xff'}) {
      std::string changed = whole;
      changed[at] = byte;
      try {
        for (const auto& [name, tensor] : weights::LoadAll(OpenGguf(changed).tensors))
          EXPECT_LE(tensor.numel(), 2 * std::ssize(whole));
      } catch (const weights::ModelError& error) {
        EXPECT_THAT(error.what(), HasSubstr("a.gguf: "));
      }
    }
  }
}

}  // namespace
}  // namespace tessera::testing
