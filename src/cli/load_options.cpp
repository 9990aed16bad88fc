#include "cli/load_options.hpp"

#include <cmath>

namespace opweld::cli {
namespace {

std::int64_t parse_count(const char* option, const std::string& text, std::int64_t most) {
  const std::int64_t count = parse_integer(text).value_or(0);
  if (count < 1 || count > most)
    throw UsageError(formatted("{} takes 1 to {}, not '{}'", option, most, text));
  return count;
}

double parse_share(const char* option, const std::string& text) {
  const double share = text.empty() ? 0 : parse_amount(option, text);
  if (share > 1) throw UsageError(formatted("{} takes a share of 0 to 1, not '{}'", option, text));
  return share;
}

void add_result(const LoadResult& result, Report& report) {
  const double throughput = static_cast<double>(result.completed) / result.seconds;
  const auto [p50, p90, p99, max] = result.latency;
  report.json.update({{"requests_per_second", throughput},
                      {"seconds", result.seconds},
                      {"offered", result.offered},
                      {"completed", result.completed},
                      {"failed", result.failed},
                      {"cancelled", result.cancelled},
                      {"refused", result.refused},
                      {"p50_us", p50},
                      {"p90_us", p90},
                      {"p99_us", p99},
                      {"max_us", max}});
  report.text += formatted(
      "{:.1f} requests a second; p50 {:.0f} us, p90 {:.0f}, p99 {:.0f}, max {:.0f}\n"
      "of {} offered, {} completed, {} failed, {} were cancelled and {} found the queue full\n",
      throughput, p50, p90, p99, max, result.offered, result.completed, result.failed,
      result.cancelled, result.refused);
}

void add_batching(const Batcher& batcher, const BatcherStats& before, Report& report) {
  const std::int64_t batches = batcher.stats().batches - before.batches;
  report.json.update({{"batches", batches},
                      {"batching_obstacle", batcher.batching_obstacle()},
                      {"padding_obstacle", batcher.padding_obstacle()}});
  report.text += formatted("they ran in {} batches\n", batches);
  if (!batcher.batching_obstacle().empty())
    report.text += formatted("requests are not joined: {}\n", batcher.batching_obstacle());
  if (!batcher.padding_obstacle().empty())
    report.text += formatted("only equal shapes are joined: {}\n", batcher.padding_obstacle());
}

}  // namespace

LoadOptions::LoadOptions(Parser& parser) {
  parser.option("--rate", rate_, "Offer this many requests a second to a batcher");
  parser.option("--concurrency", concurrency_,
                "In place of --rate: keep this many requests in flight");
  parser.option("--seconds", seconds_, "How long to offer the load (default: 3)");
  parser.option("--warm-up", warm_up_,
                "Seconds of the same load before it is measured (default: at most 1)");
  parser.option("--requests", requests_,
                "In place of --seconds: stop after offering this many requests");
  parser.option(
      "--lengths", lengths_,
      "MIN:MAX, as 5:250: give each request a random length on its variable axes after the first");
  parser.option("--answer", outputs_, "An output that the requests get (default: all)");
  parser.option("--bad", bad_, "The fraction of the requests to make invalid on purpose");
  parser.option("--cancel", cancel_,
                "The fraction of the requests to cancel after submitting them");
  parser.flag("--unbatched", unbatched_, "With --concurrency: threads call run, with no batcher");
}

std::optional<Load> LoadOptions::load() const {
  if (rate_.empty() && concurrency_.empty()) {
    if ((seconds_ + warm_up_ + requests_ + lengths_ + bad_ + cancel_).empty() && outputs_.empty() &&
        !unbatched_)
      return std::nullopt;
    throw UsageError("the options that describe a load need --rate or --concurrency");
  }
  if (!rate_.empty() && !concurrency_.empty())
    throw UsageError("give --rate or --concurrency, not both");
  if (unbatched_ && !(rate_.empty() && cancel_.empty() && outputs_.empty()))
    throw UsageError("--rate, --cancel and --answer need a batcher, which --unbatched leaves out");
  Load load{.seconds = requests_.empty() ? 3 : HUGE_VAL,
            .bad_share = parse_share("--bad", bad_),
            .cancelled_share = parse_share("--cancel", cancel_)};
  if (rate_.empty()) {
    load.concurrency = parse_count("--concurrency", concurrency_, unbatched_ ? 1024 : 1'000'000);
  } else {
    load.rate = parse_amount("--rate", rate_);
    if (load.rate == 0) throw UsageError("--rate must be more than 0");
  }
  if (!seconds_.empty()) load.seconds = parse_amount("--seconds", seconds_);
  if (!requests_.empty())
    load.most_requests = parse_count("--requests", requests_, 1'000'000'000'000);
  return load;
}

std::vector<std::int64_t> LoadOptions::lengths() const {
  if (lengths_.empty()) return {};
  const std::vector<std::string> ends = split(lengths_, ':');
  if (ends.size() != 2) throw UsageError("--lengths takes SHORTEST:LONGEST, not " + lengths_);
  const std::int64_t longest = parse_count("--lengths", ends[1], 1'000'000'000);
  const std::int64_t shortest = parse_count("--lengths", ends[0], longest);
  constexpr std::int64_t most_lengths = 512;
  std::vector<std::int64_t> lengths;
  for (std::int64_t length = shortest; length <= longest;
       length += (longest - shortest) / most_lengths + 1)
    lengths.push_back(length);
  return lengths;
}

void LoadOptions::measure(const Load& load, const Engine& engine, Report& report) const {
  std::optional<Batcher> batcher;
  if (!unbatched_) batcher.emplace(engine, BatcherOptions{.outputs = outputs_});
  const auto offer_it = [&](const Load& each) {
    return batcher ? offer(each, *batcher) : offer(each, engine);
  };
  Load warm_up = load;
  warm_up.seconds =
      warm_up_.empty() ? std::min(load.seconds, 1.0) : parse_amount("--warm-up", warm_up_);
  if (!warm_up_.empty()) warm_up.most_requests = Load().most_requests;
  offer_it(warm_up);
  const BatcherStats before = batcher ? batcher->stats() : BatcherStats();
  const std::int64_t resident = host_bytes("VmRSS:");
  add_result(offer_it(load), report);
  report.json["host_bytes_grown"] = host_bytes("VmRSS:") - resident;
  if (batcher) add_batching(*batcher, before, report);
}

}  // namespace opweld::cli
