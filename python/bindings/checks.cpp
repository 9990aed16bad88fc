// `opweld check`, for operators whose references are in Python.
#include "bindings.hpp"
#include "opweld/device.hpp"
#include "tools/check_report.hpp"

namespace opweld::python {

void bind_checks(nb::module_& module) {
  module.def(
      "check",
      [](const Pack& pack, const std::vector<Operator>& references, std::string_view device,
         std::int64_t seed, const std::string& only, const std::string& command) {
        const CheckOptions options{find_device(device), seed, only, references};
        const CheckReport report = check_report(check_pack(pack, options), options, command);
        return std::pair(json_text(report.json), escaped(report.text));
      },
      "pack"_a, "references"_a, "device"_a, "seed"_a, "only"_a, "command"_a,
      "The report, as JSON and for people.", ReleasesGil());
}

}  // namespace opweld::python
