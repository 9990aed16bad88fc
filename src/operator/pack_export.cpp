// The pack's side of the ABI. Only a pack links this file.
#include "core/text.hpp"
#include "operator/abi.hpp"
#include "operator/definition.hpp"

// The assembler file that `opweld_add_pack` generates defines these.
extern "C" __attribute__((visibility("hidden"))) const char opweld_bundle_begin[];
extern "C" __attribute__((visibility("hidden"))) const char opweld_bundle_end[];

namespace opweld {
namespace {

const std::vector<DefinitionPointer>& definitions() {
  static const std::vector<DefinitionPointer> declared = [] {
    validate_namespace(pack_source.name);
    return declare_operators(pack_source.name, pack_source.declare, "");
  }();
  return declared;
}

template <class Work>
std::int32_t answer(opweld_reply reply, const Work& work) noexcept {
  const auto send = [&](std::int32_t status, std::string_view bytes) {
    if (!bytes.empty()) reply.write(reply.context, to_abi(bytes));
    return status;
  };
  try {
    return send(OPWELD_OK, work());
  } catch (const InternalError& error) {
    return send(OPWELD_BUG, error.what());
  } catch (const std::exception& error) {
    return send(OPWELD_REFUSED, error.what());
  } catch (...) {
    return send(OPWELD_REFUSED, "it threw something that is not a std::exception");
  }
}

struct OpenCallback {
  std::unique_ptr<Body> body;
  std::vector<View> views;

  Frame frame_of(const opweld_frame& frame) {
    views.resize(frame.tensor_count);
    for (std::size_t i = 0; i < views.size(); ++i) views[i] = from_abi(frame.tensors[i]);
    return {views, frame.workspace, frame.stream, frame.parallel_for, frame.numbers};
  }
};

Request request_of(opweld_bytes bytes) { return wire::decode<Request>(from_abi(bytes)); }

std::int32_t describe(opweld_reply reply) {
  return answer(reply, [] {
    PackSchema pack{pack_source.name};
    for (const DefinitionPointer& definition : definitions()) {
      pack.operators.push_back(definition->schema());
    }
    return wire::encode(pack);
  });
}

std::int32_t signature(std::uint32_t op, opweld_bytes request, opweld_reply reply) {
  return answer(reply,
                [&] { return wire::encode(definitions().at(op)->signature(request_of(request))); });
}

std::int32_t tactics(std::uint32_t op, opweld_bytes request, opweld_reply reply) {
  return answer(reply, [&] {
    return wire::encode(
        wire::List<ResolvedTactic>{definitions().at(op)->tactics(request_of(request))});
  });
}

std::int32_t open(std::uint32_t op, opweld_bytes request, opweld_bytes tactic, void** callback,
                  opweld_reply reply) {
  return answer(reply, [&] {
    auto body = definitions().at(op)->open(request_of(request), std::string(from_abi(tactic)));
    *callback = new OpenCallback{std::move(body)};
    return "";
  });
}

std::int32_t candidates(void* callback, const opweld_frame* frame, opweld_reply reply) {
  auto& opened = *static_cast<OpenCallback*>(callback);
  return answer(reply, [&] {
    return wire::encode(wire::List<std::string>{opened.body->candidates(opened.frame_of(*frame))});
  });
}

std::int32_t prepare(void* callback, const opweld_frame* frame, opweld_bytes choice,
                     opweld_reply reply) {
  auto& opened = *static_cast<OpenCallback*>(callback);
  return answer(reply, [&] {
    opened.body->prepare(opened.frame_of(*frame), from_abi(choice));
    return "";
  });
}

std::int32_t run(void* callback, const opweld_frame* frame, opweld_reply reply) {
  auto& opened = *static_cast<OpenCallback*>(callback);
  return answer(reply, [&] {
    opened.body->run(opened.frame_of(*frame));
    return "";
  });
}

void close(void* callback) { delete static_cast<OpenCallback*>(callback); }

}  // namespace

const opweld_pack_api& own_pack_api() {
  const auto bundle_size = reinterpret_cast<std::uintptr_t>(opweld_bundle_end) -
                           reinterpret_cast<std::uintptr_t>(opweld_bundle_begin);
  static const opweld_pack_api api{OPWELD_ABI_VERSION,
                                   sizeof(opweld_pack_api),
                                   {opweld_bundle_begin, bundle_size},
                                   describe,
                                   signature,
                                   tactics,
                                   open,
                                   candidates,
                                   prepare,
                                   run,
                                   close};
  return api;
}

}  // namespace opweld

extern "C" __attribute__((visibility("default"))) const opweld_pack_api* opweld_pack() {
  return &opweld::own_pack_api();
}
