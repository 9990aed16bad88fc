#include "tools/check.hpp"

#include "support/support.hpp"

namespace opweld::test {
namespace {

class Checks : public OnDevice {
 protected:
  static CheckRow faulty(const std::string& op) {
    return check_pack(broken_pack(), {GetParam(), 0, "broken::" + op + "/faulty"}).rows.at(0);
  }
};
INSTANTIATE_ON_DEVICES(Checks);

TEST_P(Checks, PassASoundOperator) {
  const CheckRow row = faulty("sound");
  EXPECT_EQ(row.failure, "");
  EXPECT_GE(row.runs, 12);
}

TEST_P(Checks, FindAnOverrun) {
  EXPECT_EQ(faulty("overrun").failure, "overrun: it wrote 4 bytes past the end of y");
}

TEST_P(Checks, FindAnUnwrittenElement) {
  EXPECT_THAT(faulty("unwritten").failure, HasSubstr("unwritten: element"));
}

TEST_P(Checks, TellAReadOutsideAnInputFromAnUnwrittenElement) {
  EXPECT_EQ(faulty("reads_before").failure, "it reads outside x");
}

TEST_P(Checks, NameEachTacticThatTheyDidNotRun) {
  std::vector<std::string> not_run;
  for (const auto& each : check_pack(broken_pack(), {GetParam(), 0, "broken::sound"}).not_run) {
    not_run.push_back(formatted("{}/{}: {}", each.op, each.tactic, each.reason));
  }
  EXPECT_THAT(not_run,
              testing::Contains(GetParam().is_cuda() ? "broken::sound/faulty: it is for the CPU"
                                                     : "broken::sound/faulty: it needs a GPU"));
  EXPECT_EQ(not_run.size(), GetParam().is_cuda() ? 2 : 1);
}

TEST_P(Checks, FindTheWrongStream) {
  if (!GetParam().is_cuda()) GTEST_SKIP() << "a CPU has no streams";
  EXPECT_THAT(faulty("wrong_stream").failure, HasSubstr("wrong stream"));
}

TEST(Check, FindsWrongValuesChangedInputsAndOddSizes) {
  std::map<std::string, CheckRow> rows;
  for (const CheckRow& row : check_pack(broken_pack(), {}).rows)
    rows[row.op + "/" + row.tactic] = row;
  EXPECT_THAT(rows.at("broken::wrong_value/faulty").failure, HasSubstr("but the CPU body gives"));
  EXPECT_EQ(rows.at("broken::changes_input/faulty").failure, "it changed the input x");
  EXPECT_EQ(rows.at("broken::reads_workspace/faulty").failure,
            "it reads a part of the workspace that it has not written");
  const CheckRow odd = rows.at("broken::needs_even_size/faulty");
  EXPECT_EQ(odd.failed_case, "broken::needs_even_size/faulty/f32/0/odd");
  EXPECT_EQ(check_pack(broken_pack(), {.only = odd.failed_case}).rows.at(0).failure, odd.failure);
}

}  // namespace
}  // namespace opweld::test
