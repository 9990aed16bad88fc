#include "core/files/store.hpp"

#include "core/digest.hpp"
#include "support/support.hpp"

namespace opweld::test {
namespace {

constexpr Store::Kind kind = Store::Kind::timings;
const std::string key = digest_of("key");

TEST(Store, MakesAnEntryOnceAndAgainIfItIsDamaged) {
  const Store store(scratch_folder());
  int made = 0;
  const auto get = [&] {
    return store.remember(kind, key, [&] { return std::to_string(++made); });
  };
  EXPECT_EQ(get(), "1");
  EXPECT_EQ(get(), "1");
  const Path entry = store.list().at(0).path;
  write_file(entry, "7" + read_file(entry).substr(1));
  EXPECT_THAT(warnings_of([&] { EXPECT_EQ(get(), "2"); }), HasSubstr("checksum does not match"));
}

TEST(Store, MakesAnEntryOnceMoreWhenItStartsAfresh) {
  Store store(scratch_folder());
  int made = 0;
  const auto get = [&] {
    return store.remember(kind, key, [&] { return std::to_string(++made); });
  };
  for (const char* expected : {"1", "2", "3"}) {
    EXPECT_EQ(get(), expected);
    EXPECT_EQ(get(), expected);
    store.start_afresh();
  }
}

TEST(Store, GoesOnWithAFolderThatCannotBeWritten) {
  const Path file = scratch_folder() / "file";
  write_file(file, "x");
  EXPECT_THAT(warnings_of([&] {
                EXPECT_EQ(Store(file).remember(kind, key, [] { return "made"; }), "made");
              }),
              HasSubstr("going on without the cache"));
}

TEST(Store, PassesOnAnErrorInMakingAnEntry) {
  const Store store(scratch_folder());
  EXPECT_REFUSED(store.put(kind, key, [](const Sink&) { fail("no content"); }), "no content");
  EXPECT_TRUE(store.list().empty());
}

TEST(Store, KnowsAnEntryThatIsLockedOrWasJustUsedToBeBusy) {
  const Store store(scratch_folder());
  store.remember(kind, key, [] { return "made"; });
  const Path path = store.list().at(0).path;
  last_write_time(path, last_write_time(path) - std::chrono::hours(1));
  const Store::Entry entry = store.list().at(0);
  {
    const FileLock lock = store.lock(kind, key);
    store.sweep();
    EXPECT_TRUE(store.is_busy(entry));
  }
  EXPECT_FALSE(store.is_busy(entry));
  store.find(kind, key);
  EXPECT_TRUE(store.is_busy(entry));
}

TEST(NewFiles, LeaveTheOldOneUntilTheyAreCommitted) {
  const Path folder = scratch_folder();
  write_file(folder / "file", "old");
  NewFile(folder / "file").write("new");
  EXPECT_EQ(read_file(folder / "file"), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder), {}), 1);
}

TEST(NewFiles, KeepTheOldOnesPermissions) {
  const Path file = scratch_folder() / "file";
  write_file(file, "old");
  permissions(file, std::filesystem::perms::owner_all);
  write_file(file, "new");
  EXPECT_EQ(status(file).permissions(), std::filesystem::perms::owner_all);
}

TEST(Errors, EscapeWhatATerminalWouldObey) {
  EXPECT_STREQ(Error("a\x1b[2J\xff caf\xc3\xa9").what(), "a\\x1b[2J\\xff caf\xc3\xa9");
}

}  // namespace
}  // namespace opweld::test
