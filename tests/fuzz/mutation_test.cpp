#include <random>

#include "fuzz/targets.hpp"
#include "support/support.hpp"

namespace opweld::test {
namespace {

std::string mutated(std::string bytes, std::mt19937& random) {
  for (unsigned edits = 1 + random() % 3; edits > 0 && !bytes.empty(); --edits) {
    const std::size_t at = random() % bytes.size();
    switch (random() % 8) {
      case 0: bytes.resize(at); break;
      case 1: bytes.erase(at, 1 + random() % 4); break;
      case 2: bytes.insert(at, bytes.substr(random() % bytes.size(), 1 + random() % 8)); break;
      case 3:
      case 4: bytes[at] = "019-,:[]{}()'\"\xff\0"[random() % 16]; break;
      default: bytes[at] = static_cast<char>(bytes[at] ^ (1 << random() % 8));
    }
  }
  return bytes;
}

// scripts/fuzz takes their names from there.
TEST(Parsers, AreAllThatTheFixturesHold) {
  for (const Path& folder : std::filesystem::directory_iterator(fixture("")))
    EXPECT_TRUE(parsers().contains(folder.filename())) << folder;
}

TEST(Parsers, ReadTheirSeedsAndReadOrRefuseEachMutation) {
  std::mt19937 random(1);
  for (const auto& [name, parse] : parsers()) {
    std::vector<Path> files(std::filesystem::directory_iterator(fixture(name)), {});
    std::sort(files.begin(), files.end());
    int refused = 0;
    for (const Path& file : files) {
      const std::string seed = read_file(file);
      ASSERT_NO_THROW(parse(buffer_of(seed))) << file;
      for (std::size_t round = 0; round < 1500 / files.size(); ++round) {
        try {
          parse(buffer_of(mutated(seed, random)));
        } catch (const Error&) {
          ++refused;
        }
      }
    }
    EXPECT_GT(refused, 100) << name;
  }
}

}  // namespace
}  // namespace opweld::test
