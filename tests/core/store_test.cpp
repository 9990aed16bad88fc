#include "core/store.hpp"

#include "support/support.hpp"

namespace opweld::test {
namespace {

TEST(Store, MakesAnEntryOnceAndAgainIfItIsDamaged) {
  const Path folder = scratch_folder();
  int made = 0;
  const auto get = [&] {
    return Store(folder).remember("kind", "key", [&] { return std::to_string(++made); });
  };
  EXPECT_EQ(get(), "1");
  EXPECT_EQ(get(), "1");
  write_file(folder / "kind/key", "7" + read_file(folder / "kind/key").substr(1));
  EXPECT_EQ(get(), "2");
}

TEST(Store, GoesOnWithAFolderThatCannotBeWritten) {
  const Path file = scratch_folder() / "file";
  write_file(file, "x");
  testing::internal::CaptureStderr();
  EXPECT_EQ(Store(file).remember("kind", "key", [] { return "made"; }), "made");
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("going on without the cache"));
}

TEST(NewFiles, LeaveTheOldOneUntilTheyAreCommitted) {
  const Path folder = scratch_folder();
  write_file(folder / "file", "old");
  NewFile(folder / "file").write("new");
  EXPECT_EQ(read_file(folder / "file"), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder), {}), 1);
}

TEST(Errors, EscapeWhatATerminalWouldObey) {
  EXPECT_STREQ(Error("a\x1b[2J\xff caf\xc3\xa9").what(), "a\\x1b[2J\\xff caf\xc3\xa9");
}

}  // namespace
}  // namespace opweld::test
