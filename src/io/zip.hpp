// Reading zip archives, such as wheels and checkpoints. Nothing is unpacked to disk.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/files/file.hpp"

namespace opweld {

inline bool is_zip(std::string_view bytes) {
  return bytes.starts_with("PK\3\4") || bytes.starts_with("PK\5\6");
}

/// Errors do not name the file.
class Zip {
 public:
  struct Member {
    std::string name;
    std::uint64_t bytes = 0;
    std::uint64_t position = 0;  ///< Of its entry in the directory.
    bool is_compressed = false;
  };

  explicit Zip(Buffer file);

  /// As listed, so names may repeat or be hostile.
  const std::vector<Member>& members() const { return members_; }
  /// Throws if its length or checksum is not what the directory says.
  std::string read(const Member& member) const;
  /// A part of the archive, whose checksum is not tested; or else, if it is compressed, `read`.
  Buffer view(const Member& member) const;

 private:
  struct Reader;

  std::shared_ptr<Reader> reader_;
  std::shared_ptr<void> handle_;
  std::vector<Member> members_;
};

}  // namespace opweld
