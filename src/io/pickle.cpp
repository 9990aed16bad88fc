// A pickle is a program for a stack machine. Python's pickletools module describes each opcode.
#include "io/pickle.hpp"

#include <cstring>
#include <unordered_map>
#include <utility>

#include "core/text.hpp"
#include "io/contents.hpp"

namespace opweld {
namespace {

using Kind = Pickled::Kind;

// A tensor takes about twenty.
constexpr std::size_t max_objects = 32 * max_tensors;
constexpr std::size_t max_name_bytes = 256;
constexpr std::size_t max_arguments = 64;

}  // namespace

class Pickle::Machine {
 public:
  Machine(Pickle& pickle, std::string_view& bytes)
      : pickle_(pickle), bytes_(bytes), size_(bytes.size()) {}

  const Pickled* run() {
    for (char code = take(1)[0]; code != '.'; code = take(1)[0]) {
      if (!push_scalar(code) && !build_container(code) && !call(code) && !move(code)) {
        fail("it is damaged, or its pickle has the unsupported opcode 0x{:02x}", code & 0xff);
      }
    }
    return pop();
  }

 private:
  bool push_scalar(char code) {
    switch (code) {
      case 'N': return push({});
      case '\x88': return push({Kind::integer, 1});
      case '\x89': return push({Kind::integer, 0});
      case 'K': return push({Kind::integer, number(1)});
      case 'M': return push({Kind::integer, number(2)});
      case 'J': return push_signed(take(4));
      case '\x8a': return push_signed(take(number(1)));
      case '\x8b': return push_signed(take(number(4)));
      case 'I':
      case 'L': return push_decimal(line());
      case 'G': return push({Kind::other, 0, take(8)});
      case 'U':
      case 'C':
      case '\x8c': return push({Kind::text, 0, take(number(1))});
      case 'T':
      case 'B':
      case 'X': return push({Kind::text, 0, take(number(4))});
      case '\x8d':
      case '\x8e':
      case '\x96': return push({Kind::text, 0, take(number(8))});
      default: return false;
    }
  }

  bool build_container(char code) {
    switch (code) {
      case ')':
      case ']': return push({Kind::sequence});
      case '}': return push({Kind::dict});
      case '\x8f': return push({});
      case '\x85':
      case '\x86':
      case '\x87': return push({Kind::sequence, 0, "", pop(code - '\x84')});
      case 't':
      case 'l': return push({Kind::sequence, 0, "", pop_to_mark()});
      case '\x91': return push({Kind::other, 0, "", pop_to_mark()});
      case 'a': return extend(&Pickled::items, pop(1));
      case 'e':
      case '\x90': return extend(&Pickled::items, pop_to_mark());
      case 's': return extend(&Pickled::entries, pop(2));
      case 'u': return extend(&Pickled::entries, pop_to_mark());
      default: return false;
    }
  }

  bool call(char code) {
    switch (code) {
      case 'c': {
        const std::string_view module = line();
        return push_global(module, line());
      }
      case '\x93': {
        const std::vector<const Pickled*> parts = pop(2);
        return push_global(parts[0]->text, parts[1]->text);
      }
      case 'R':
      case '\x81': {
        const std::vector<const Pickled*> parts = pop(2);
        const std::string_view name = parts[0]->kind == Kind::global ? parts[0]->text : "an object";
        return push({Kind::call, 0, name, arguments_in(*parts[1])});
      }
      case 'Q': return push({Kind::persistent, 0, "", arguments_in(*pop())});
      // The state that an object is given holds only its attributes.
      case 'b': return pop() != nullptr;
      default: return false;
    }
  }

  bool move(char code) {
    switch (code) {
      case '\x80': take(1); break;
      case '\x98': break;
      case '\x95': take(8); break;
      case '(': marks_.push_back(stack_.size()); break;
      case '0': pop(); break;
      case '1': pop_to_mark(); break;
      case '2': stack_.push_back(top()); break;
      case 'q': remember(number(1)); break;
      case 'r': remember(number(4)); break;
      case '\x94': remember(std::ssize(memo_)); break;
      case 'h': recall(number(1)); break;
      case 'j': recall(number(4)); break;
      default: return false;
    }
    return true;
  }

  std::string_view take(std::uint64_t count) {
    if (count > bytes_.size()) fail("it is damaged or cut short: its pickle breaks off");
    if (size_ - bytes_.size() + count > max_header_bytes) {
      fail("its pickle has over {} bytes", max_header_bytes);
    }
    return std::exchange(bytes_, bytes_.substr(count)).substr(0, count);
  }

  std::string_view line() {
    const std::string_view text = take(bytes_.find('\n'));
    take(1);
    return text;
  }

  std::int64_t number(std::size_t width) {
    std::int64_t value = 0;
    std::memcpy(&value, take(width).data(), width);
    return value;
  }

  bool push(Pickled object) {
    if (pickle_.objects_.size() == max_objects) fail("its pickle has over {} objects", max_objects);
    stack_.push_back(&pickle_.objects_.emplace_back(std::move(object)));
    return true;
  }

  bool push_signed(std::string_view bytes) {
    if (bytes.size() > sizeof(std::int64_t)) return push({});
    std::int64_t value = !bytes.empty() && (bytes.back() & 0x80) != 0 ? -1 : 0;
    bytes.copy(reinterpret_cast<char*>(&value), bytes.size());
    return push({Kind::integer, value});
  }

  bool push_decimal(std::string_view text) {
    const std::optional<std::int64_t> value = parse_integer(text.substr(0, text.find('L')));
    return push({value ? Kind::integer : Kind::other, value.value_or(0)});
  }

  bool push_global(std::string_view module, std::string_view name) {
    return push({Kind::global, 0,
                 pickle_.names_.emplace_back(formatted("{}.{}", module.substr(0, max_name_bytes),
                                                       name.substr(0, max_name_bytes)))});
  }

  // They are copied, so a long tuple that is used again and again would take quadratic memory.
  static std::vector<const Pickled*> arguments_in(const Pickled& tuple) {
    if (tuple.items.size() > max_arguments) fail("its pickle has a call with too many arguments");
    return tuple.items;
  }

  bool extend(std::vector<const Pickled*> Pickled::*member,
              const std::vector<const Pickled*>& more) {
    if (member == &Pickled::entries && more.size() % 2 != 0) damaged();
    std::vector<const Pickled*>& list = top()->*member;
    list.insert(list.end(), more.begin(), more.end());
    return true;
  }

  void remember(std::int64_t index) { memo_[index] = top(); }

  void recall(std::int64_t index) {
    if (!memo_.contains(index)) damaged();
    stack_.push_back(memo_[index]);
  }

  Pickled* top() const {
    if (stack_.empty()) damaged();
    return stack_.back();
  }

  const Pickled* pop() { return pop(1)[0]; }

  std::vector<const Pickled*> pop(std::size_t count) {
    if (count > stack_.size()) damaged();
    std::vector<const Pickled*> popped(stack_.end() - static_cast<std::ptrdiff_t>(count),
                                       stack_.end());
    stack_.resize(stack_.size() - count);
    return popped;
  }

  std::vector<const Pickled*> pop_to_mark() {
    if (marks_.empty() || marks_.back() > stack_.size()) damaged();
    const std::size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return pop(count);
  }

  [[noreturn]] static void damaged() {
    fail("it is damaged: its pickle uses what it has not made");
  }

  Pickle& pickle_;
  std::string_view& bytes_;
  std::size_t size_;
  std::vector<Pickled*> stack_;
  std::vector<std::size_t> marks_;
  std::unordered_map<std::int64_t, Pickled*> memo_;
};

Pickle::Pickle(std::string_view& bytes) { root_ = Machine(*this, bytes).run(); }

}  // namespace opweld
