// The two forms of a PyTorch checkpoint: where each has its pickle and its tensors' memory.
#pragma once

#include <map>
#include <optional>

#include "io/pickle.hpp"
#include "io/zip.hpp"

namespace opweld {

/// The folder of an archive that holds a checkpoint, if it does.
std::optional<std::string> find_checkpoint(const Zip& zip);

/// The element type of a storage class, such as `torch.FloatStorage`.
std::optional<DType> storage_type(std::string_view name);

/// The object at a position among a call's arguments. Throws if there is none of that kind.
const Pickled& argument_of(const Pickled& call, std::size_t position, Pickled::Kind kind);

class Storages {
 public:
  explicit Storages(Buffer file);

  const Pickle& pickle() const { return *pickle_; }
  /// The memory that a persistent object stands for, in this machine's order of bytes.
  Buffer find(const Pickled& id, DType dtype);
  /// The type that a persistent object states.
  static DType type_of(const Pickled& id);

 private:
  void read_zip();
  void read_legacy();
  void locate_legacy();

  Buffer file_;
  Buffer pickle_bytes_;
  std::optional<Pickle> pickle_;
  std::optional<Zip> zip_;
  std::map<std::string, Zip::Member, std::less<>> members_;
  std::string_view rest_;  ///< What follows the pickle, in the legacy form.
  bool is_big_endian_ = false;
  std::map<std::string, Buffer, std::less<>> found_;
};

}  // namespace opweld
