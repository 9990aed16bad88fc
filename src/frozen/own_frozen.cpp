// Only a frozen pack links this file.
#include "frozen/frozen.hpp"
#include "operator/abi.hpp"

namespace opweld {

void declare_own_frozen(PackBuilder& pack) {
  const Members members = unpack_members(from_abi(own_pack_api().bundle));
  for (const FrozenOperator& frozen :
       wire::decode<wire::List<FrozenOperator>>(members.at(frozen_member)).items) {
    declare_frozen(pack, frozen);
  }
}

}  // namespace opweld
