// Each operator copies x, with one fault that `opweld check` must find.
#include <dlfcn.h>

#include <opweld/declaration.hpp>

using namespace opweld;

namespace {

// Copies all but `skipped` elements, which may be negative.
void copy_on_cpu(const Call& call, std::int64_t skipped) {
  const View& x = call.input("x");
  auto* y = call.output("y").as<float>();
  for (std::int64_t i = 0; i < x.size() - skipped; ++i) y[i] = x.as<float>()[i % x.size()];
}

Declaration copier(PackBuilder& pack, const char* name) {
  return pack.op(name)
      .input("x", {f32})
      .output_like("y", "x")
      .cpu([](const Call& call) { copy_on_cpu(call, 0); })
      .example({{"x", {Dim::symbol("n", 1, 100)}}});
}

void add_miscount(const Declaration& op, std::int64_t skipped) {
  op.cpu("faulty", [skipped](Tactic& t) {
    t.callback([skipped](const Call& call) { copy_on_cpu(call, skipped); });
  });
  op.cuda("faulty", [skipped](Tactic& t) {
    const TensorDesc x = t.input("x");
    t.kernel("copy").grid(1).block(128).args(x, t.output("y"), x.size(), x.size() - skipped);
  });
}

void copy_on_default_stream(const Call& call) {
  using Copy = int(void*, const void*, std::size_t, void*);
  auto* copy =
      reinterpret_cast<Copy*>(::dlsym(::dlopen("libcuda.so.1", RTLD_NOW), "cuMemcpyAsync"));
  copy(call.output("y").data, call.input("x").data, call.input("x").size() * sizeof(float),
       nullptr);
}

}  // namespace

OPWELD_PACK(broken, pack) {
  add_miscount(copier(pack, "sound"), 0);
  copier(pack, "overlaps").cuda("sound", [](Tactic& t) {
    const TensorDesc x = t.input("x");
    t.kernel("copy").grid(1).block(128).overlap_previous().args(x, t.output("y"), x.size(),
                                                                x.size());
  });
  add_miscount(copier(pack, "overrun"), -1);
  add_miscount(copier(pack, "unwritten"), 1);
  copier(pack, "reads_before")
      .cpu("faulty",
           [](Tactic& t) {
             t.callback([](const Call& call) {
               copy_on_cpu(call, 0);
               call.output("y").as<float>()[0] = call.input("x").as<float>()[-1];
             });
           })
      .cuda("faulty", [](Tactic& t) {
        t.kernel("copy_earlier")
            .grid(1)
            .block(128)
            .args(t.input("x"), t.output("y"), t.input("x").size());
      });
  copier(pack, "reads_workspace").cpu("faulty", [](Tactic& t) {
    t.workspace(sizeof(float));
    t.callback([](const Call& call) {
      copy_on_cpu(call, 0);
      call.output("y").as<float>()[0] = *static_cast<float*>(call.workspace());
    });
  });
  copier(pack, "wrong_stream").cuda("faulty", [](Tactic& t) {
    t.callback(copy_on_default_stream);
  });
  copier(pack, "wrong_value").cpu("faulty", [](Tactic& t) {
    t.callback([](const Call& call) {
      copy_on_cpu(call, 0);
      call.output("y").as<float>()[0] += 0.01F;
    });
  });
  copier(pack, "changes_input").cpu("faulty", [](Tactic& t) {
    t.callback([](const Call& call) {
      copy_on_cpu(call, 0);
      call.input("x").as<float>()[0] += 1;
    });
  });
  copier(pack, "needs_even_size").cpu("faulty", [](Tactic& t) {
    t.callback([](const Call& call) { copy_on_cpu(call, call.input("x").size() % 2); });
  });
}
