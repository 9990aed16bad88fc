// The tensors in a PyTorch checkpoint. Nothing that it names is run: the calls that rebuild tensors
// are known here, a few that make plain values are skipped, and any other is refused.
#include <algorithm>
#include <array>

#include "core/text.hpp"
#include "io/contents.hpp"
#include "io/storages.hpp"

namespace opweld {
namespace {

using Kind = Pickled::Kind;

constexpr int max_depth = 200;

constexpr auto plain_tensors = std::to_array<std::string_view>({"torch._utils._rebuild_tensor",
                                                                "torch._utils._rebuild_tensor_v2",
                                                                "torch._utils._rebuild_tensor_v3"});
constexpr auto parameters = std::to_array<std::string_view>(
    {"torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state"});
constexpr std::string_view tensor_with_attributes = "torch._tensor._rebuild_from_type_v2";

// Containers, and what training scripts commonly save beside their weights.
constexpr auto plain_values =
    std::to_array<std::string_view>({"collections.OrderedDict",
                                     "collections.defaultdict",
                                     "collections.Counter",
                                     "torch.Tensor",
                                     "torch.nn.parameter.Parameter",
                                     "torch.Size",
                                     "torch.device",
                                     "torch.torch_version.TorchVersion",
                                     "argparse.Namespace",
                                     "_codecs.encode",
                                     "numpy.dtype",
                                     "numpy.ndarray",
                                     "numpy.core.multiarray.scalar",
                                     "numpy._core.multiarray.scalar",
                                     "numpy.core.multiarray._reconstruct",
                                     "numpy._core.multiarray._reconstruct",
                                     "pathlib.PosixPath",
                                     "pathlib._local.PosixPath",
                                     "datetime.datetime",
                                     "datetime.timedelta",
                                     "collections.deque",
                                     "numpy.core.numeric._frombuffer",
                                     "numpy._core.numeric._frombuffer",
                                     "copy_reg._reconstructor"});
constexpr auto python_types =
    std::to_array<std::string_view>({"set", "frozenset", "bytes", "bytearray", "complex", "dict",
                                     "list", "int", "long", "float", "object", "range", "xrange"});

bool is_among(std::string_view name, std::span<const std::string_view> names) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

std::optional<DType> torch_dtype(std::string_view name) try {
  constexpr std::string_view prefix = "torch.";
  if (!name.starts_with(prefix)) return std::nullopt;
  return parse_dtype(name.substr(prefix.size()));
} catch (const Error&) {
  return std::nullopt;
}

void check_global(std::string_view name) {
  const bool is_builtin = name.starts_with("builtins.") || name.starts_with("__builtin__.");
  if (is_among(name, plain_tensors) || is_among(name, parameters) ||
      name == tensor_with_attributes || is_among(name, plain_values) || storage_type(name) ||
      (is_builtin && is_among(name.substr(name.find('.') + 1), python_types)) ||
      torch_dtype(name)) {
    return;
  }
  fail(
      "it needs {}, which is not a known constructor of dense, real tensors, and opweld runs no "
      "code from a checkpoint; save only a state_dict() of such tensors",
      name);
}

Extents integers_of(const Pickled& tuple) {
  Extents values;
  for (const Pickled* item : tuple.items) {
    if (item->kind != Kind::integer) fail("its shape or strides are not integers");
    values.push_back(item->integer);
  }
  return values;
}

class Flattener {
 public:
  explicit Flattener(const Buffer& file) : storages_(file) {}

  Weights run() {
    for (const Pickled& object : storages_.pickle().objects()) {
      if (object.kind == Kind::global) check_global(object.text);
    }
    add("", storages_.pickle().root(), 0);
    return std::move(weights_);
  }

 private:
  void add(const std::string& path, const Pickled& object, int depth) {
    if (depth > max_depth) fail("it is nested over {} deep, or holds itself", max_depth);
    name_bytes_ += std::ssize(path) + 1;
    if (name_bytes_ > max_header_bytes) fail("its names take over {} bytes", max_header_bytes);
    const std::string name = depth == 0 ? "tensor" : path;
    if (const std::optional<Tensor> tensor = about(name, [&] { return tensor_in(object); })) {
      if (weights_.tensors.size() == max_tensors) fail("it has over {} tensors", max_tensors);
      if (!weights_.tensors.emplace(name, *tensor).second) {
        fail("two of its tensors are called {}, once their names are joined with dots", name);
      }
      return;
    }
    const std::size_t tensors = weights_.tensors.size();
    const std::size_t skipped = weights_.skipped.size();
    add_children(depth == 0 ? "" : path + ".", object, depth + 1);
    // What holds no tensor is listed once, as a whole.
    if (depth == 0 || weights_.tensors.size() > tensors) return;
    weights_.skipped.resize(skipped);
    weights_.skipped.push_back(name);
  }

  void add_children(const std::string& prefix, const Pickled& object, int depth) {
    const auto add_entry = [&](const Pickled& key, const Pickled& value, std::size_t position) {
      add(prefix + (key.kind == Kind::text      ? std::string(key.text)
                    : key.kind == Kind::integer ? std::to_string(key.integer)
                                                : std::to_string(position)),
          value, depth);
    };
    for (std::size_t i = 0; i < object.entries.size(); i += 2) {
      add_entry(*object.entries[i], *object.entries[i + 1], i / 2);
    }
    for (std::size_t i = 0; object.kind == Kind::sequence && i < object.items.size(); ++i) {
      add_entry({}, *object.items[i], i);
    }
    // Python 2 gave an ordered dict a list of pairs.
    if (object.kind != Kind::call || object.text != plain_values[0] || object.items.empty()) return;
    for (const Pickled* pair : object.items[0]->items) {
      if (pair->items.size() != 2) fail("it is damaged: an ordered dict is not made of pairs");
      add_entry(*pair->items[0], *pair->items[1], 0);
    }
  }

  std::optional<Tensor> tensor_in(const Pickled& object) {
    if (object.kind != Kind::call) return std::nullopt;
    if (is_among(object.text, plain_tensors)) return plain_tensor(object);
    const Pickled& inner =
        is_among(object.text, parameters) ? argument_of(object, 0, Kind::call) : object;
    if (inner.text == tensor_with_attributes) {
      return plain_tensor({Kind::call, 0, argument_of(inner, 0, Kind::global).text,
                           argument_of(inner, 2, Kind::sequence).items});
    }
    if (&inner == &object) return std::nullopt;
    return plain_tensor(inner);
  }

  // The arguments are storage, offset, shape and strides; from v2, requires_grad and hooks; in v3,
  // the type; and last, if any is set, the flags.
  Tensor plain_tensor(const Pickled& call) {
    if (!is_among(call.text, plain_tensors)) fail("it is made by {}, not as a tensor", call.text);
    const Pickled& id = argument_of(call, 0, Kind::persistent);
    const std::optional<DType> dtype = call.text.ends_with('3')
                                           ? torch_dtype(argument_of(call, 6, Kind::global).text)
                                           : Storages::type_of(id);
    if (!dtype) fail("it is damaged: it has no element type");
    const std::vector<const Pickled*>& flags = call.items.back()->entries;
    for (std::size_t i = 0; i < flags.size(); i += 2) {
      if (flags[i]->text != "neg" || flags[i + 1]->integer == 0) continue;
      fail("it is a negated view; call resolve_neg() on it before saving");
    }
    return {storages_.find(id, *dtype), *dtype, integers_of(argument_of(call, 2, Kind::sequence)),
            integers_of(argument_of(call, 3, Kind::sequence)),
            argument_of(call, 1, Kind::integer).integer};
  }

  Storages storages_;
  Weights weights_;
  std::int64_t name_bytes_ = 0;
};

}  // namespace

Weights parse_checkpoint(const Buffer& file) { return Flattener(file).run(); }

}  // namespace opweld
