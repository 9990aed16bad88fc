#include "bundle/bundle.hpp"

#include <random>

#include "bundle/elf.hpp"
#include "bundle/producer/inspect.hpp"
#include "support/support.hpp"

namespace opweld::test {
namespace {

// The bytes of each image are its file name.
Bundle bundle_of(const std::vector<std::pair<int, bool>>& images) {
  Manifest manifest{"0.1.0", 13020};
  Members members;
  for (const auto& [architecture, is_ptx] : images) {
    const std::string file = formatted("{}.{}", architecture, is_ptx ? "ptx" : "cubin");
    manifest.images.push_back({file, "", architecture, is_ptx, {{"k", "k"}}});
    members[file] = file;
  }
  members[manifest_name] = manifest.text();
  return Bundle(members);
}

TEST(Bundles, GiveTheBestImageThatRuns) {
  const Bundle bundle = bundle_of({{80, false}, {86, false}, {90, false}, {86, true}});
  EXPECT_EQ(bundle.find("k", 80, 13020).bytes, "80.cubin");
  EXPECT_EQ(bundle.find("k", 89, 13020).bytes, "86.cubin");
  EXPECT_EQ(bundle.find("k", 120, 13020).bytes, "86.ptx");
}

TEST(Bundles, ListWhatTheyHaveAndWhatTheGpuNeeds) {
  EXPECT_REFUSED(bundle_of({{80, false}, {100, false}}).find("k", 90, 13020),
                 "has k for sm_100, sm_80, but this GPU needs sm_90");
  EXPECT_REFUSED(bundle_of({{80, false}}).find("other<f16>", 80, 13020),
                 "built without the kernel other<f16>");
}

TEST(Bundles, PtxNewerThanTheDriverNamesBothVersions) {
  EXPECT_REFUSED(bundle_of({{80, true}}).find("k", 90, 13000),
                 "PTX from CUDA 13.2, which this driver (CUDA 13.0) cannot compile");
}

TEST(Inspection, ReportsAMutatedBundleAndReadsNothingOutsideIt) {
  const std::string pack = read_file(demo_pack_path());
  const Members whole = unpack_members(Elf(pack).section(".opweld.bundle")->bytes);
  if (whole.empty()) GTEST_SKIP() << "this build has no CUDA";
  Manifest manifest = Manifest::parse(whole.at(manifest_name));
  EXPECT_TRUE(inspect_bundle(whole).problems.empty());
  manifest.images.resize(1);
  const std::string& file = manifest.images[0].file;
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    std::string cubin = whole.at(file);
    // The tables that are read lie at both ends.
    const std::size_t at = random() % 2500;
    cubin[round % 2 == 0 ? at : cubin.size() - 1 - at] ^= static_cast<char>(1 + random() % 255);
    ASSERT_EQ(
        inspect_bundle({{manifest_name, manifest.text()}, {file, cubin}}).problems.back().file,
        file);
  }
}

}  // namespace
}  // namespace opweld::test
