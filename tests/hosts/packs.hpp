// The operators that the tests of hosts run.
#pragma once

#include "hosts/hosted.hpp"
#include "support/support.hpp"

namespace opweld::test {

inline Path hosted_pack_path() {
  return demo_pack_path().parent_path() / "../../tests/libhosted_ops.so";
}

/// By its name with its namespace.
inline const HostedOperator& hosted(const std::string& name, int version = 1) {
  static std::map<std::pair<std::string, int>, HostedOperator> all;
  static const Pack others = load_pack(hosted_pack_path());
  const Pack& pack = name.starts_with("demo::") ? demo_pack() : others;
  return all.try_emplace({name, version}, pack.op(name, version)).first->second;
}

}  // namespace opweld::test
