#include <cmath>

#include "cli/model_options.hpp"

namespace opweld::cli {
namespace {

// JSON has no NaN or infinity.
Json number(double value) {
  return std::isfinite(value) ? Json(value) : Json(formatted("{}", value));
}

Json describe_comparison(const Comparison& c) {
  return {{"elements", c.elements},
          {"mismatches", c.mismatches},
          {"mismatch_share", c.mismatch_share()},
          {"max_absolute_error", number(c.max_absolute_error)},
          {"relative_l2", number(c.relative_l2)},
          {"cosine", c.cosine},
          {"non_finite", {c.found_non_finite, c.expected_non_finite}},
          {"worst",
           {{"index", std::vector(c.worst_index.begin(), c.worst_index.end())},
            {"found", number(c.worst_found)},
            {"expected", number(c.worst_expected)}}}};
}

std::vector<std::string> row_of(const std::string& name, const Comparison& c) {
  return {name,
          formatted("{:.3g}", c.max_absolute_error),
          formatted("{:.3g}", c.relative_l2),
          formatted("{:.6f}", c.cosine),
          formatted("{}, {}", c.found_non_finite, c.expected_non_finite),
          formatted("{} of {} ({:.3g}%)", c.mismatches, c.elements, 100 * c.mismatch_share()),
          c.elements == 0
              ? ""
              : formatted("{}: {:.9g}, {:.9g}", c.worst_index, c.worst_found, c.worst_expected)};
}

class Compare final : public Command {
 public:
  explicit Compare(Parser& parser) {
    parser.required("A", found_, "What was found: safetensors, npy or a checkpoint");
    parser.required("B", expected_, "What was expected");
    parser.option(
        "--atol", absolute_,
        "The absolute tolerance. With this or --rtol, any mismatch makes the exit status 1");
    parser.option("--rtol", relative_,
                  "The relative tolerance: a fraction of the expected value, added to --atol");
  }

  Report run() override {
    const Tolerance tolerance{absolute_.empty() ? 0 : parse_amount("--atol", absolute_),
                              relative_.empty() ? 0 : parse_amount("--rtol", relative_)};
    Tensors found = read_tensors(found_).tensors;
    Tensors expected = read_tensors(expected_).tensors;
    // A .npy file's tensor has no name of its own.
    if (found.size() == 1 && expected.size() == 1) {
      if (found_.ends_with(".npy")) found = {{expected.begin()->first, found.begin()->second}};
      if (expected_.ends_with(".npy"))
        expected = {{found.begin()->first, expected.begin()->second}};
    }

    Report report{{{"tensors", Json::object()}}};
    std::vector<std::vector<std::string>> table{
        {"tensor", "max error", "relative L2", "cosine", "non-finite", "mismatches", "worst"}};
    std::vector<std::string> problems;
    bool matches = true;
    for (const auto& [name, tensor] : found) {
      const auto other = expected.extract(name);
      if (!other) {
        problems.push_back(formatted("{} is only in {}", name, found_));
      } else if (tensor.shape() != other.mapped().shape()) {
        problems.push_back(formatted("{} is {} in {}, but {} in {}", name, tensor, found_,
                                     other.mapped(), expected_));
      } else {
        const Comparison comparison = compare(tensor, other.mapped(), tolerance);
        report.json["tensors"][name] = describe_comparison(comparison);
        table.push_back(row_of(name, comparison));
        matches &= comparison.mismatches == 0;
      }
    }
    for (const auto& [name, tensor] : expected) {
      problems.push_back(formatted("{} is only in {}", name, expected_));
    }
    if (table.size() == 1)
      fail("no tensor can be compared: {}",
           problems.empty() ? "there is none" : join(problems, "; "));

    report.json["problems"] = problems;
    report.text = aligned_table(table) + join(problems, "\n") + (problems.empty() ? "" : "\n");
    if (absolute_.empty() && relative_.empty()) return report;
    report.json["ok"] = report.ok = matches && problems.empty();
    report.text +=
        report.ok ? "within tolerance\n"
        : matches ? "within tolerance where compared, but the files do NOT hold the same tensors\n"
                  : "NOT within tolerance\n";
    return report;
  }

 private:
  std::string found_;
  std::string expected_;
  std::string absolute_;
  std::string relative_;
};

}  // namespace

std::unique_ptr<Command> compare_command(Parser& parser) {
  return std::make_unique<Compare>(parser);
}

}  // namespace opweld::cli
