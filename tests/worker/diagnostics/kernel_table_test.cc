#include "worker/diagnostics/kernel_table.h"

#include <gmock/gmock.h>

namespace tessera::diagnostics {
namespace {

constexpr int64_t kMillisecond = 1'000'000;

Launch Ran(const std::string& name, int64_t start, int64_t end, uint32_t stream = 0) {
  return {name, stream, start * kMillisecond, end * kMillisecond};
}

Report RowOf(const std::string& name, double launches, double milliseconds) {
  return {{"name", name}, {"launches", launches}, {"milliseconds", milliseconds}};
}

TEST(KernelTable, NamesKeepWhatTellsKernelsApart) {
  EXPECT_EQ(ShortKernelName("_ZN7tessera7kernels3gpu12_GLOBAL__N_19LayerNormI6__halfLi8EEEvPT_i"),
            "LayerNorm<__half, 8>");
  EXPECT_EQ(ShortKernelName("void at::native::vectorized_elementwise_kernel<4, at::native::"
                            "CUDAFunctor_add<c10::Half>, std::array<char*, 3ul> >(int, float)"),
            "vectorized_elementwise_kernel<4, CUDAFunctor_add<Half>, array<char*, 3ul>>");
  EXPECT_EQ(ShortKernelName("void at::native::elementwise_kernel<128, at::native::direct_copy(at::"
                            "Iterator&)::{lambda()#3}::operator()() const::{lambda(int)#1}>(int)"),
            "elementwise_kernel<128, direct_copy>");
  EXPECT_EQ(ShortKernelName("void run<cute::Gemm<(cute::Major)1>::Params>()"),
            "run<Gemm<1>::Params>");
  for (const char* name : {"nvjet_hsh_128x256_64x4_2x1_v_bz_coopA_TNT", "f", "_Znot mangled"})
    EXPECT_EQ(ShortKernelName(name), name);
}

TEST(KernelTable, GivesTheMeanOfTheRepeatsWithTheLargestFirst) {
  const Report table = KernelTable({Ran("a::norm", 0, 1), Ran("product", 2, 6), Ran("memset", 7, 8),
                                    Ran("b::norm", 10, 12), Ran("product", 12, 18)},
                                   /*repeats=*/2);
  EXPECT_EQ(table["kernels"], Report::array({RowOf("product", 1, 5), RowOf("norm", 1, 1.5),
                                             RowOf("memset", .5, .5)}));
  EXPECT_EQ(table["launches"], 2.5);
  EXPECT_EQ(table["milliseconds"], 7);
  EXPECT_EQ(FormatKernelTable(table),
            "       ms  share  launches   us each  name\n"
            "    5.000  71.4%         1    5000.0  product\n"
            "    1.500  21.4%         1    1500.0  norm\n"
            "    0.500   7.1%       0.5    1000.0  memset\n"
            "    7.000 100.0%       2.5    2800.0  in all\n");
}

TEST(KernelTable, KernelThatStartsEarlyIsNotChargedForWaiting) {
  const Report table = KernelTable({Ran("after", 9, 14), Ran("early", 1, 12), Ran("first", 0, 10),
                                    Ran("hidden", 2, 3), Ran("beside", 5, 9, /*stream=*/7)},
                                   1);
  EXPECT_EQ(table["kernels"],
            Report::array({RowOf("first", 1, 10), RowOf("beside", 1, 4), RowOf("after", 1, 2),
                           RowOf("early", 1, 2), RowOf("hidden", 1, 0)}));
}

TEST(KernelTable, LongNamesAreCutOnlyInTheText) {
  const std::string stem(200, 'k');
  const Report table = KernelTable({Ran(stem + "1", 0, 1), Ran(stem + "2", 1, 2)}, 1);
  EXPECT_EQ(table["kernels"][1]["name"], stem + "2");
  EXPECT_THAT(FormatKernelTable(table), ::testing::HasSubstr("kkk...\n"));
}

TEST(KernelTable, EmptyTraceHasATotalOfZero) {
  EXPECT_THAT(FormatKernelTable(KernelTable({}, 1)),
              ::testing::EndsWith("0.000   0.0%         0       0.0  in all\n"));
}

}  // namespace
}  // namespace tessera::diagnostics
