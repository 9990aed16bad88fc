// Opens a text encoder once, and answers requests through a batcher. Each line of standard input is
// one request's token ids, and each line of output starts its first token's hidden state.
//
//   echo "101 7592 102" | serve MODEL
#include <deque>
#include <iostream>
#include <iterator>
#include <opweld/opweld.hpp>
#include <sstream>

using namespace opweld;

namespace {

// Nothing if the line is not token ids.
std::optional<Future> submit(const Batcher& batcher, const std::string& line) {
  std::istringstream words(line);
  const std::vector<std::int64_t> ids(std::istream_iterator<std::int64_t>(words), {});
  if (!words.eof()) return std::nullopt;
  return batcher.submit({{"input_ids", Tensor::of({1, std::ssize(ids)}, ids)}});
}

std::string answer(const std::optional<Future>& future) try {
  if (!future) return "error: a request is token ids with spaces between them";
  const Tensor hidden = future->get().at("last_hidden_state");
  std::ostringstream text;
  for (const float value : hidden.slice(1, 0, 1).slice(2, 0, 4).to_vector<float>()) {
    text << value << ' ';
  }
  return text.str();
} catch (const Error& error) {
  // A bad request fails alone.
  return std::string("error: ") + error.what();
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 2) {
    std::cerr << "usage: serve MODEL < requests\n";
    return 2;
  }
  EngineOptions options;
  // An engine file has its own precision, and its own way with padding.
  if (std::filesystem::is_directory(arguments[1])) {
    options.skip_padding = true;
    if (find_device("auto").is_cuda()) options.precision = Precision::fp16;
  }
  options.inputs = {{"input_ids", i64, Extents{1, -1}}};
  options.outputs = {{"last_hidden_state", f32, Extents{1, -1, -1}}};
  const Batcher batcher(open_engine(arguments[1], options), {.outputs = {"last_hidden_state"}});

  // Enough to fill the next batches. A server would submit from each connection's thread.
  constexpr std::size_t most_under_way = 256;
  std::deque<std::optional<Future>> under_way;
  for (std::string line; std::getline(std::cin, line);) {
    under_way.push_back(submit(batcher, line));
    if (under_way.size() < most_under_way) continue;
    std::cout << answer(under_way.front()) << '\n';
    under_way.pop_front();
  }
  for (const std::optional<Future>& future : under_way) std::cout << answer(future) << '\n';
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
