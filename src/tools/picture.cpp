#include "tools/picture.hpp"

#include <algorithm>
#include <cmath>

#include "core/text.hpp"

namespace opweld {
namespace {

// In pixels.
constexpr int margin = 16;
constexpr int line_height = 18;
constexpr int box_height = 38;
constexpr int row_height = 52;
constexpr int lane_width = 10;
constexpr double letter_width = 7.3;

// The character that starts some valid UTF-8, if XML cannot hold it or it would reorder the text.
std::optional<unsigned> unshowable_at(std::string_view text) {
  const auto byte = [&](std::size_t i) -> unsigned { return static_cast<unsigned char>(text[i]); };
  if (byte(0) == '\n') return byte(0);
  if (byte(0) >> 4U != 0xe) return std::nullopt;
  const unsigned code = (byte(0) & 0xfU) << 12U | (byte(1) & 0x3fU) << 6U | (byte(2) & 0x3fU);
  const bool reorders = (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return reorders || code >= 0xfffe ? std::optional(code) : std::nullopt;
}

std::string visible(std::string_view text) {
  const std::string valid = escaped(text);
  std::string result;
  for (std::string_view rest = valid; !rest.empty();) {
    const std::optional<unsigned> code = unshowable_at(rest);
    result += code ? formatted("\\u{:04x}", *code) : std::string(1, rest[0]);
    rest.remove_prefix(code && *code != '\n' ? 3 : 1);
  }
  return result;
}

std::string xml_text(std::string_view text) {
  const std::map<char, const char*> entities{{'&', "&amp;"}, {'<', "&lt;"}, {'>', "&gt;"}};
  std::string result;
  for (const char letter : visible(text))
    result += entities.contains(letter) ? entities.at(letter) : std::string(1, letter);
  return result;
}

// No letter takes more columns than it has bytes.
int text_width(std::string_view text) {
  return static_cast<int>(letter_width * static_cast<double>(visible(text).size()));
}

std::string color_of(const Shade& shade) {
  if (!shade.heat) return "#eeeeee";
  const double heat = std::clamp(*shade.heat, 0.0, 1.0);
  const auto mixed = [&](int pale, int red) { return std::lround(std::lerp(pale, red, heat)); };
  return formatted("#{:02x}{:02x}{:02x}", mixed(255, 244), mixed(252, 96), mixed(230, 72));
}

struct Box {
  std::string name;
  std::string detail;
  std::string color;
  std::string measure;
  std::set<int> readers;  ///< Their rows.
};

std::vector<Box> boxes_of(const Plan& plan, const Picture& picture) {
  const std::string port_color = "#dbe9f6";
  std::vector<Box> boxes;
  std::map<int, int> writers;  // The row that last wrote each region.
  const auto read = [&](int region) {
    if (writers.contains(region))
      boxes[writers.at(region)].readers.insert(static_cast<int>(boxes.size()));
  };
  std::set<int> other_types;
  for (const Port& input : plan.inputs) {
    if (input.region >= 0) writers[input.region] = static_cast<int>(boxes.size());
    for (const Port::Alternative& each : input.alternatives) other_types.insert(each.region);
    boxes.push_back({input.name, formatted("input {}", input.operand), port_color});
  }
  for (std::size_t i = 0; i < picture.steps.size(); ++i) {
    const Step& step = picture.steps[i];
    if (!step.locations.empty() && other_types.contains(step.locations[0].region)) continue;
    const ResolvedTactic& tactic = step.tactics.at(0);
    const std::size_t inputs = step.locations.size() - step.aliases.size();
    for (const Location& input : std::span(step.locations).first(inputs)) read(input.region);
    for (const Location& output : std::span(step.locations).subspan(inputs)) {
      if (output.region >= 0) writers[output.region] = static_cast<int>(boxes.size());
    }
    std::string detail = formatted("{}, {}", step.op.name, tactic.name);
    if (!step.aliases.empty()) detail += formatted(": {}", tactic.operands.at(inputs));
    boxes.push_back({step.name, detail, color_of(picture.shades[i]), picture.shades[i].text});
  }
  for (const Port& output : plan.outputs) {
    read(output.region);
    boxes.push_back({output.name, formatted("output {}", output.operand), port_color});
  }
  return boxes;
}

// A result that skips a row runs down a lane to the left of the boxes. Returns each row's lane,
// counted from the boxes, or 0 if it needs none. Short lines get the near lanes, so few cross.
std::vector<int> lanes_of(const std::vector<Box>& boxes) {
  std::vector<std::pair<int, int>> lines;  // The length and the first row.
  for (int row = 0; row < std::ssize(boxes); ++row) {
    const std::set<int>& readers = boxes[row].readers;
    if (!readers.empty() && *readers.rbegin() > row + 1)
      lines.emplace_back(*readers.rbegin() - row, row);
  }
  std::ranges::sort(lines);
  std::vector<int> lanes(boxes.size());
  std::vector<std::set<int>> taken(boxes.size());  // Between each row and the next.
  for (const auto& [length, row] : lines) {
    const std::span crossed = std::span(taken).subspan(row, length);
    int lane = 1;
    while (std::ranges::any_of(crossed, [&](const auto& used) { return used.contains(lane); }))
      ++lane;
    for (std::set<int>& used : crossed) used.insert(lane);
    lanes[row] = lane;
  }
  return lanes;
}

}  // namespace

std::string to_svg(const Plan& plan, const Picture& picture) {
  const std::vector<Box> boxes = boxes_of(plan, picture);
  const std::vector<int> lanes = lanes_of(boxes);
  int left = margin;
  int box_width = 0;
  for (std::size_t row = 0; row < boxes.size(); ++row) {
    const Box& box = boxes[row];
    left = std::max(left, margin + (lanes[row] + 1) * lane_width);
    box_width = std::max({box_width, text_width(box.name + "  " + box.measure) + margin,
                          text_width(box.detail) + margin});
  }
  int width = left + box_width + margin;
  int top = margin;
  std::string body;
  for (const std::string& line : picture.heading) {
    top += line_height;
    body += formatted("<text x='{}' y='{}'>{}</text>\n", margin, top - 6, xml_text(line));
    width = std::max(width, text_width(line) + 2 * margin);
  }
  const auto top_of = [&](int row) { return top + margin + row * row_height; };
  const int rows = static_cast<int>(boxes.size());
  for (int row = 0; row < rows; ++row) {
    const Box& box = boxes[row];
    const int y = top_of(row);
    body += formatted("<g><rect x='{}' y='{}' width='{}' height='{}' rx='4' fill='{}'/>", left, y,
                      box_width, box_height, box.color);
    body += formatted("<text x='{}' y='{}' class='name'>{}</text>", left + 8, y + 15,
                      xml_text(box.name));
    body += formatted("<text x='{}' y='{}'>{}</text>", left + 8, y + 31, xml_text(box.detail));
    body += formatted("<text x='{}' y='{}' text-anchor='end'>{}</text>", left + box_width - 8,
                      y + 15, xml_text(box.measure));
    for (const int reader : box.readers) {
      body += reader == row + 1
                  ? formatted("<path d='M{} {}V{}'/>", left + 24, y + box_height, top_of(reader))
                  : formatted("<path d='M{0} {1}H{2}V{3}H{0}'/>", left, y + 28,
                              left - (lanes[row] + 1) * lane_width, top_of(reader) + 10);
    }
    body += "</g>\n";
  }
  return formatted(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{}' height='{}' font-family='monospace' "
      "font-size='12'>\n"
      "<style>g rect{{stroke:#888}} .name{{font-weight:bold}} "
      "g path{{fill:none;stroke:#666;marker-end:url(#arrow)}} "
      "g:hover path{{stroke:#06c;stroke-width:2}}</style>\n"
      "<defs><marker id='arrow' markerUnits='userSpaceOnUse' markerWidth='7' markerHeight='8' "
      "refX='7' refY='4' orient='auto'><path d='M0 0L7 4L0 8z' fill='#666'/></marker></defs>\n"
      "<rect width='100%' height='100%' fill='white'/>\n{}</svg>\n",
      width, top_of(rows), body);
}

}  // namespace opweld
