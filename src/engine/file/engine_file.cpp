#include "engine/file/engine_file.hpp"

#include <array>
#include <cstring>

#include "bundle/elf.hpp"
#include "core/digest.hpp"
#include "core/files/page_releaser.hpp"
#include "core/integer.hpp"
#include "core/interruption.hpp"
#include "core/memory.hpp"
#include "core/progress.hpp"
#include "device/cpu.hpp"
#include "engine/file/weight_homes.hpp"
#include "io/contents.hpp"

namespace opweld {
namespace {

constexpr std::string_view magic = "OPWELDEN";

struct Header {
  std::array<char, 8> magic;
  std::int64_t format;
  std::int64_t recipe_bytes;
  std::int64_t plan_bytes;
  std::int64_t weight_bytes;
};

constexpr std::int64_t header_bytes = sizeof(Header);

std::int64_t weights_start(const Header& header) {
  return round_up(header_bytes + header.recipe_bytes + header.plan_bytes, buffer_alignment);
}

Header read_header(const Buffer& content) {
  refuse_failed_download(text_of(content));
  if (!magic.starts_with(text_of(content).substr(0, magic.size()))) {
    fail("it is not an engine file");
  }
  if (content.bytes < header_bytes) fail("it is cut short, at {} bytes", content.bytes);
  Header header{};
  std::memcpy(&header, content.data, sizeof header);
  if (header.format != engine_format) {
    fail("it is damaged or newer than this opweld: its format is {}, not {}", header.format,
         engine_format);
  }
  const auto fits = [&](std::int64_t bytes) { return bytes >= 0 && bytes <= content.bytes; };
  if (!fits(header.recipe_bytes) || !fits(header.plan_bytes) || !fits(header.weight_bytes) ||
      weights_start(header) + header.weight_bytes > content.bytes) {
    fail("it is damaged or cut short: it has {} bytes, and its header promises more",
         content.bytes);
  }
  return header;
}

// Version 0.1 also let a kernel overlap the one before it if its PTX had no instruction to wait.
void drop_unsafe_overlaps(Schedule& schedule) {
  std::set<std::string> unsafe;
  for (const StoredImage& image : schedule.images) {
    if (!Elf::is_elf(image.bytes) && image.bytes.find("griddepcontrol") == std::string::npos) {
      unsafe.insert(image.digest);
    }
  }
  for (Step& step : schedule.steps) {
    for (ResolvedTactic& tactic : step.tactics) {
      for (Launch& launch : tactic.launches)
        launch.overlaps_previous &= !unsafe.contains(launch.image);
    }
  }
}

}  // namespace

bool is_engine_file(std::string_view bytes) { return bytes.starts_with(magic); }

EngineWriter::EngineWriter(Recipe recipe, const GraphData& graph, BuiltPlan built)
    : weight_bytes_(built.plan.constant_bytes) {
  const WeightHomes found = find_homes(graph, built);
  recipe.encoded_graph = save_graph(graph, found.homes);
  recipe.warnings.insert(recipe.warnings.end(), built.warnings.begin(), built.warnings.end());
  for (const auto& [region, make] : built.constants) {
    if (built.plan.offsets[region] >= 0) pieces_[built.plan.offsets[region]] = make;
  }
  for (const auto& [offset, value] : found.extras) {
    pieces_[offset] = [value = value] { return materialize(value); };
    weight_bytes_ = offset + stored_bytes(value.operand).value();
  }
  Plan& plan = built.plan;
  if (built.network.bytes > 0) {
    plan.network_offset = round_up(weight_bytes_ + 1, buffer_alignment);
    plan.network_bytes = built.network.bytes;
    pieces_[plan.network_offset] = [network = built.network] { return network; };
    weight_bytes_ = plan.network_offset + plan.network_bytes;
  }
  const std::string recipe_bytes = wire::encode(recipe);
  const std::string plan_bytes = wire::encode(plan);
  Header header{{}, engine_format, std::ssize(recipe_bytes), std::ssize(plan_bytes), weight_bytes_};
  magic.copy(header.magic.data(), magic.size());
  head_.append(bytes_of(header)).append(recipe_bytes).append(plan_bytes);
  head_.resize(weights_start(header));
}

void EngineWriter::write(const Sink& sink) const {
  // Small pieces are gathered, since each call of the sink is a system call.
  constexpr std::int64_t gathered_bytes = 1 << 18;
  sink(head_);
  Progress progress;
  PageReleaser read;
  std::string gathered;
  std::int64_t written = 0;
  for (const auto& [offset, make] : pieces_) {
    progress.update(
        formatted("writing {} of {} MB", written / 1'000'000, weight_bytes_ / 1'000'000));
    const Buffer piece = make();
    gathered.append(offset - written, '\0');
    if (std::ssize(gathered) + piece.bytes <= gathered_bytes) {
      gathered.append(text_of(piece));
    } else {
      sink(gathered);
      sink(text_of(piece));
      gathered.clear();
    }
    read.add(piece);
    written = offset + piece.bytes;
  }
  sink(gathered.append(weight_bytes_ - written, '\0'));
}

// Converting the weights is most of the work, so the pieces are made side by side.
Buffer EngineWriter::write_to_memory() const {
  Buffer buffer = allocate_host(std::ssize(head_) + weight_bytes_);
  char* weights = std::ranges::copy(head_, static_cast<char*>(buffer.data)).out;
  const std::vector<std::pair<std::int64_t, std::function<Buffer()>>> pieces(pieces_.begin(),
                                                                             pieces_.end());
  const auto start_of = [&](std::size_t i) {
    return weights + (i < pieces.size() ? pieces[i].first : weight_bytes_);
  };
  std::fill(weights, start_of(0), 0);
  std::vector<std::exception_ptr> failures(pieces.size());
  for_each_in_parallel(std::ssize(pieces), [&](std::int64_t i) {
    try {
      const Buffer piece = pieces[i].second();
      std::fill(start_of(i) + text_of(piece).copy(start_of(i), piece.bytes), start_of(i + 1), 0);
      release_pages(piece);
    } catch (...) {
      failures[i] = std::current_exception();
    }
  });
  check_interruption();
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
  return buffer;
}

Recipe read_recipe(const Buffer& content) {
  const Header header = read_header(content);
  auto recipe = wire::decode<Recipe>(text_of(content).substr(header_bytes, header.recipe_bytes));
  if (recipe.target.identity.empty()) fail("it is damaged: it names no device");
  return recipe;
}

EngineFile read_engine(Buffer content) {
  const Header header = read_header(content);
  Recipe recipe = read_recipe(content);
  auto plan = wire::decode<Plan>(
      text_of(content).substr(header_bytes + header.recipe_bytes, header.plan_bytes));
  validate(plan);
  drop_unsafe_overlaps(plan.schedule);
  if (plan.constant_bytes > header.weight_bytes ||
      std::min(plan.network_offset, plan.network_bytes) < 0 ||
      plan.network_bytes > header.weight_bytes - plan.network_offset) {
    fail("it is damaged: it lacks some of its weights");
  }
  Buffer weights = part_of(content, weights_start(header), header.weight_bytes);
  return {std::move(content), std::move(recipe), std::move(plan), std::move(weights)};
}

EngineFile read_engine_file(const Path& path, FileReader read) {
  const Buffer file = read(path);
  return about(path, [&] {
    read_header(file);
    return read_engine(unseal(file));
  });
}

}  // namespace opweld
