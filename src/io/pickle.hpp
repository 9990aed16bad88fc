// Python's pickle format, read as data. A call is recorded, and never made.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

namespace opweld {

struct Pickled {
  enum class Kind {
    other,       ///< None, a float, a set, or an integer of over 64 bits.
    integer,     ///< Or a bool.
    text,        ///< Or bytes.
    sequence,    ///< A tuple or list of `items`.
    dict,        ///< `entries` has keys and values in turn.
    global,      ///< `text` is `module.name`.
    call,        ///< The global `text`, with the arguments `items`. It may be given `entries` too.
    persistent,  ///< Something outside the pickle, which `items` describe.
  };

  Kind kind = Kind::other;
  std::int64_t integer = 0;
  std::string_view text;
  std::vector<const Pickled*> items;
  std::vector<const Pickled*> entries;
};

/// Its objects may be shared, or hold themselves. They point into the bytes that were read.
class Pickle {
 public:
  /// Reads one pickle of protocol 1 to 5 from the start of `bytes`, and removes it from them.
  explicit Pickle(std::string_view& bytes);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const Pickled& root() const { return *root_; }
  const std::deque<Pickled>& objects() const { return objects_; }

 private:
  class Machine;

  std::deque<Pickled> objects_;
  std::deque<std::string> names_;
  const Pickled* root_ = nullptr;
};

}  // namespace opweld
