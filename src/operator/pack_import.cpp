// The loader's side of the ABI.
#include <dlfcn.h>

#include <mutex>

#include "bundle/elf.hpp"
#include "core/digest.hpp"
#include "core/files/file.hpp"
#include "core/text.hpp"
#include "operator/abi.hpp"
#include "operator/definition.hpp"
#include "opweld/pack.hpp"

namespace opweld {
namespace {

template <class Function, class... Arguments>
std::string ask(Function function, Arguments... arguments) {
  std::string answer;
  const opweld_reply reply{&answer, [](void* context, opweld_bytes bytes) noexcept {
                             *static_cast<std::string*>(context) = from_abi(bytes);
                           }};
  const std::int32_t status = function(arguments..., reply);
  if (status == OPWELD_BUG) throw InternalError(answer);
  if (status != OPWELD_OK) throw Error(answer);
  return answer;
}

class PackBody final : public Body {
 public:
  PackBody(const opweld_pack_api& api, void* callback)
      : api_(api), callback_(callback, api.close) {}

  std::vector<std::string> candidates(const Frame& frame) override {
    return wire::decode<wire::List<std::string>>(
               ask(api_.candidates, callback_.get(), convert(frame)))
        .items;
  }
  void prepare(const Frame& frame, std::string_view choice) override {
    ask(api_.prepare, callback_.get(), convert(frame), to_abi(choice));
  }
  void run(const Frame& frame) override { ask(api_.run, callback_.get(), convert(frame)); }

 private:
  const opweld_frame* convert(const Frame& frame) {
    views_.resize(frame.tensors.size());
    for (std::size_t i = 0; i < views_.size(); ++i) views_[i] = to_abi(frame.tensors[i]);
    frame_ = {views_.data(), views_.size(),      frame.workspace,
              frame.stream,  frame.parallel_for, frame.numbers};
    return &frame_;
  }

  const opweld_pack_api& api_;
  std::unique_ptr<void, void (*)(void*)> callback_;
  std::vector<opweld_view> views_;
  opweld_frame frame_{};
};

struct LoadedPack {
  const opweld_pack_api& api;
  PackSchema schema;
  Bundle bundle;
  std::string digest;
  Path file;
};

class PackOperator final : public Definition {
 public:
  PackOperator(std::shared_ptr<const LoadedPack> pack, std::uint32_t index)
      : pack_(std::move(pack)), index_(index) {}

  const Schema& schema() const override { return pack_->schema.operators[index_]; }
  const Bundle& bundle() const override { return pack_->bundle; }
  const std::string& digest() const override { return pack_->digest; }
  Path library() const override { return pack_->file; }

  ResolvedSignature signature(const Request& request) const override {
    return wire::decode<ResolvedSignature>(
        ask(pack_->api.signature, index_, to_abi(wire::encode(request))));
  }

  std::vector<ResolvedTactic> tactics(const Request& request) const override {
    const std::string answer = ask(pack_->api.tactics, index_, to_abi(wire::encode(request)));
    return wire::decode<wire::List<ResolvedTactic>>(answer).items;
  }

  std::unique_ptr<Body> open(const Request& request, const std::string& tactic) const override {
    void* callback = nullptr;
    ask(pack_->api.open, index_, to_abi(wire::encode(request)), to_abi(tactic), &callback);
    return std::make_unique<PackBody>(pack_->api, callback);
  }

 private:
  std::shared_ptr<const LoadedPack> pack_;
  std::uint32_t index_;
};

// For a path that it has already loaded, dlopen returns the old code even if the file has changed.
void refuse_if_replaced(void* handle, const std::string& digest) {
  static std::mutex mutex;
  static std::map<void*, std::string> digests;
  const std::lock_guard lock(mutex);
  if (digests.try_emplace(handle, digest).first->second != digest) {
    fail("it has changed since this process loaded it; restart, or load a copy under another name");
  }
}

Pack load(const Path& path, const Buffer& file) {
  // The system's loader would crash on a file that is cut short.
  const Elf checked(text_of(file));
  void* handle = ::dlopen(absolute(path).c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (handle == nullptr) fail("it cannot be loaded: {}", ::dlerror());
  const auto entry = reinterpret_cast<decltype(&opweld_pack)>(::dlsym(handle, "opweld_pack"));
  if (entry == nullptr) fail("it is not a pack: it does not export opweld_pack");
  const opweld_pack_api& api = *entry();
  if (api.abi_version > OPWELD_ABI_VERSION) {
    fail("it has pack ABI {}, and this opweld reads up to {}; upgrade opweld", api.abi_version,
         OPWELD_ABI_VERSION);
  }
  if (api.size < sizeof api) fail("its table has {} bytes, not {}", api.size, sizeof api);
  std::string digest = digest_of(text_of(file));
  refuse_if_replaced(handle, digest);
  return import_pack(api, absolute(path), std::move(digest));
}

}  // namespace

Pack import_pack(const opweld_pack_api& api, const Path& file, std::string digest) {
  const auto pack = std::make_shared<LoadedPack>(
      LoadedPack{api, wire::decode<PackSchema>(ask(api.describe)),
                 Bundle(unpack_members(from_abi(api.bundle))), std::move(digest), file});
  std::vector<DefinitionPointer> definitions;
  for (std::uint32_t i = 0; i < pack->schema.operators.size(); ++i) {
    definitions.push_back(std::make_shared<PackOperator>(pack, i));
  }
  return from_state<Pack>(pack->schema.name, definitions);
}

Pack load_pack(const Path& path) {
  const Buffer file = map_file(path);
  return about(path, [&] { return load(path, file); });
}

}  // namespace opweld
