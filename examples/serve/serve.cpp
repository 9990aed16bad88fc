// Opens a text encoder once, and answers requests from several threads. Each line of standard input
// is one request's token ids, and each line of output starts its first token's hidden state.
//
//   echo "101 7592 102" | serve MODEL [THREADS]
#include <atomic>
#include <future>
#include <iostream>
#include <iterator>
#include <opweld/opweld.hpp>
#include <sstream>

using namespace opweld;

namespace {

std::string answer(Execution& execution, const std::string& request) try {
  std::istringstream words(request);
  const std::vector<std::int64_t> ids(std::istream_iterator<std::int64_t>(words), {});
  if (!words.eof()) return "error: a request is token ids with spaces between them";
  const Tensor hidden =
      execution.run({{"input_ids", Tensor::of({1, std::ssize(ids)}, ids)}}).at("last_hidden_state");
  std::ostringstream text;
  for (const float value : hidden.slice(1, 0, 1).slice(2, 0, 4).to_vector<float>()) {
    text << value << ' ';
  }
  return text.str();
} catch (const Error& error) {
  // A bad request leaves the execution ready for the next.
  return std::string("error: ") + error.what();
}

}  // namespace

int main(int count, char** arguments) try {
  const int threads = count == 3 ? std::atoi(arguments[2]) : 4;
  if (count < 2 || count > 3 || threads < 1) {
    std::cerr << "usage: serve MODEL [THREADS] < requests\n";
    return 2;
  }
  EngineOptions options;
  // An engine file has its own precision.
  if (std::filesystem::is_directory(arguments[1]) && find_device("auto").is_cuda()) {
    options.precision = Precision::fp16;
  }
  options.inputs = {{"input_ids", i64, Extents{1, -1}}};
  options.outputs = {{"last_hidden_state", f32, Extents{1, -1, -1}}};
  const Engine engine = open_engine(arguments[1], options);

  std::vector<std::string> lines;
  for (std::string line; std::getline(std::cin, line);) lines.push_back(line);
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    Execution execution = engine.execution();
    for (std::size_t i = next++; i < lines.size(); i = next++)
      lines[i] = answer(execution, lines[i]);
  };
  std::vector<std::future<void>> workers(threads);
  for (std::future<void>& worker : workers) worker = std::async(std::launch::async, work);
  for (std::future<void>& worker : workers) worker.get();
  for (const std::string& line : lines) std::cout << line << '\n';
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
