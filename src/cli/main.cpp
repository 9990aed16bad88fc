#include <CLI/CLI.hpp>
#include <csignal>
#include <iostream>

#include "cli/command.hpp"
#include "core/files/input_files.hpp"
#include "core/option_names.hpp"
#include "core/version.hpp"

namespace opweld::cli {
namespace {

struct Entry {
  const char* name;
  const char* help;
  std::unique_ptr<Command> (*declare)(Parser&);
};

constexpr Entry entries[] = {
    {"run", "Run a model on tensors from files", run_command},
    {"build", "Build a model's engine into the cache or a file", build_command},
    {"bench", "Time a model, alone or under load", bench_command},
    {"export", "Write a model as ONNX", export_command},
    {"bundle", "Compile CUDA kernels to cubins and a manifest", bundle_command},
    {"check", "Compare every tactic of a pack with its CPU body", check_command},
    {"inspect", "Show what a file holds, without running it", inspect_command},
    {"compare", "Measure how far one file's tensors are from another's", compare_command},
    {"convert", "Turn a PyTorch checkpoint into safetensors, running none of its code",
     convert_command},
    {"cache", "List or prune the cache", cache_command},
    {"info", "Show the devices and libraries found", info_command},
};

enum Status { done = 0, refused = 1, wrong_usage = 2 };

class Cli11Parser final : public Parser {
 public:
  explicit Cli11Parser(CLI::App& app) : app_(app) {}

  void flag(const char* name, bool& value, const char* help) override {
    app_.add_flag(name, value, help);
  }
  void option(const char* name, std::string& value, const char* help) override {
    app_.add_option(name, value, help);
  }
  void option(const char* name, std::vector<std::string>& values, const char* help) override {
    // A repeated option takes one value each time, so that it never swallows a positional.
    app_.add_option(name, values, help)->allow_extra_args(name[0] != '-');
  }
  void required(const char* name, std::string& value, const char* help) override {
    app_.add_option(name, value, help)->required();
  }

 private:
  CLI::App& app_;
};

Status report_failure(std::string_view message, Status status, bool as_json) {
  std::cerr << "opweld: " << escaped(message) << '\n';
  if (as_json) std::cout << json_text({{"error", message}}) << '\n';
  return status;
}

Status run(int count, char** arguments) {
  CLI::App app("Build, run and check engines and packs of GPU operators.", "opweld");
  app.set_version_flag("--version", formatted("opweld {}", version()));
  app.require_subcommand(1);
  // Known before parsing, so that wrong usage is reported as JSON too.
  const bool as_json = std::count(arguments, arguments + count, std::string_view("--json")) > 0;
  std::map<const CLI::App*, std::unique_ptr<Command>> commands;
  for (const Entry& entry : entries) {
    CLI::App* command = app.add_subcommand(entry.name, entry.help);
    Cli11Parser parser(*command);
    commands[command] = entry.declare(parser);
    command->add_flag("--json")->description("Print the result as one JSON object");
  }
  try {
    app.parse(count, arguments);
    const InputFiles inputs;
    const Report report = commands.at(app.get_subcommands().at(0))->run();
    std::cout << (as_json ? json_text(report.json) + "\n" : escaped(report.text)) << std::flush;
    return report.ok && std::cout ? done : refused;
  } catch (const CLI::Success& help) {
    app.exit(help);
    return done;
  } catch (const CLI::ParseError& error) {
    return report_failure(formatted("{}; see --help", error.what()), wrong_usage, as_json);
  } catch (const UsageError& error) {
    return report_failure(error.what(), wrong_usage, as_json);
  } catch (const std::exception& error) {
    return report_failure(error.what(), refused, as_json);
  }
}

}  // namespace
}  // namespace opweld::cli

int main(int count, char** arguments) {
  // A limit on the size of files is then an error like a full disk.
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
  opweld::set_front_end(opweld::FrontEnd::command);
  return opweld::cli::run(count, arguments);
}
