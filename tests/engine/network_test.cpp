// The tensorrt backend, up to opweld's own interface to the library. Here a copier stands behind
// it.
#include "core/memory.hpp"
#include "engine/open.hpp"
#include "onnx/model.hpp"
#include "support/support.hpp"

namespace opweld::test {
namespace {

// Its engines copy the f32 input `source` to y. With `counts`, y's length is a size that they
// write.
struct Copier final : TensorRt {
  struct Run final : Context {
    explicit Run(const Copier& owner) : owner(owner) {}
    void set_shape(const std::string& input, const Extents& shape) override {
      shapes[input] = shape;
    }
    void set_address(const std::string& tensor, void* address) override {
      EXPECT_EQ(address_bits(address), 0);
      addresses[tensor] = address;
    }
    Extents shape_of(const std::string& output) const override {
      return output != "y" ? Extents() : owner.counts ? Extents{-1, 1} : shapes.at(owner.source);
    }
    std::int64_t most_bytes(const std::string&) const override { return 4096; }
    void enqueue(Stream stream) override {
      ++owner.enqueues;
      const auto gpu = gpu_of(owner.device);
      static constexpr std::array<std::int64_t, 3> found{2, 7, 9};
      EXPECT_TRUE(!gpu || stream != nullptr);
      if (owner.bindings.contains("y")) {
        // It works in place, and changes the first element.
        EXPECT_EQ(addresses["y"], addresses[owner.source]);
        static constexpr float changed = 9;
        return copy_bytes(gpu.get(), addresses["y"], &changed, 4, stream);
      }
      if (!owner.counts) {
        return copy_bytes(gpu.get(), addresses["y"], addresses[owner.source],
                          4 * volume(shapes[owner.source]), stream);
      }
      copy_bytes(gpu.get(), addresses.at("size of non_zero.count"), found.data(), 8, stream);
      copy_bytes(gpu.get(), addresses["y"], &found[1], 16, stream);
    }

    const Copier& owner;
    std::map<std::string, Extents> shapes;
    std::map<std::string, void*> addresses;
  };

  struct Plan final : Loaded {
    explicit Plan(const Copier& owner) : owner(owner) {}
    NetworkBinding binding(const std::string& tensor) const override {
      if (owner.bindings.contains(tensor)) return owner.bindings.at(tensor);
      return {owner.counts && tensor != "x" ? i64 : f32};
    }
    std::unique_ptr<Context> context(bool) const override { return std::make_unique<Run>(owner); }
    const Copier& owner;
  };

  std::string version() const override { return release; }
  bool runs_on(Device) const override { return true; }
  void load_plugins(const Path& library) const override { plugins.insert(library.filename()); }
  void add_plugin(const Operator& op) const override { plugins.insert(op.name()); }
  BuiltNetwork build(const NetworkSource& given, const NetworkSettings& settings) const override {
    onnx = given.onnx;
    const ShapeRange range = settings.range_of(inputs[0]);
    asked = formatted("{} {} {} {} {} {}", range.min, range.opt, range.max,
                      settings.workspace_bytes, settings.optimization_level, settings.tf32);
    static std::string plan = "a plan";
    return {{plan.data(), std::ssize(plan)}, inputs, {{"y", f32, {-1}}}};
  }
  std::unique_ptr<Loaded> load(std::string_view bytes) const override {
    EXPECT_EQ(bytes, "a plan");
    return std::make_unique<Plan>(*this);
  }

  Device device;
  std::string release = "1";
  std::string source = "x";
  std::vector<NetworkTensor> inputs{{"x", f32, {-1}}};
  bool counts = false;
  std::map<std::string, NetworkBinding> bindings;  ///< Those that are not as opweld expects.
  mutable std::string onnx;
  mutable std::string asked;
  mutable std::set<std::string> plugins;
  mutable int enqueues = 0;
};

class Networks : public OnDevice {
 protected:
  Networks() {
    copier.device = GetParam();
    options.name = testing::UnitTest::GetInstance()->current_test_info()->name();
  }

  static void copy_x(Graph& g) { g.output("y", g.input("x", f32, {{"n", 1, 4, 9}})); }
  Engine open(const GraphFunction& define) { return open_graph(define, {}, options, find); }
  static std::vector<double> run(const Engine& engine, const Tensors& inputs) {
    return values_of(engine.run(inputs).at("y"));
  }

  Copier copier;
  FindTensorRt find = [this]() -> const TensorRt& { return copier; };
  EngineOptions options{.device = to_string(GetParam()), .backend = Backend::tensorrt};
};
INSTANTIATE_ON_DEVICES(Networks);

TEST_P(Networks, AGraphGoesThroughOnnxAndKeepsItsOptionalAndConvertedInputs) {
  copier.inputs.push_back({copier.source = "b", f32, {-1}});
  options.tensorrt = {1024, 4};
  const Engine engine = open([](Graph& g) {
    const Value x = g.input("x", f32, {{"n", 1, 4, 9}});
    g.output("y",
             g.call(demo_pack().op("add_scalar"), {x + g.input("b", f32, {x.dim(0)}, {{i32}, 5})}));
  });
  EXPECT_EQ(copier.asked, "[1] [4] [9] 1024 4 false");
  EXPECT_THAT(copier.onnx, HasSubstr("plugin_namespace"));
  EXPECT_THAT(copier.plugins, ElementsAre("libdemo_ops.so"));
  EXPECT_EQ(to_string(engine.outputs()[0].shape), "[n]");
  EXPECT_THAT(run(engine, {{"x", counting({2})}}), ElementsAre(5, 5));
  EXPECT_THAT(run(engine, {{"x", counting({3})}, {"b", counting({3}, i32)}}), ElementsAre(0, 1, 2));
}

TEST_P(Networks, RefuseATensorThatTensorRtTakesInAnotherWay) {
  EXPECT_REFUSED(open([](Graph& g) {
                   g.output("y", g.input("x", f64, {{"n", 1, 4, 9}}));
                 }),
                 "TensorRT takes the input x as f32, not f64");
  copier.bindings["y"] = {f16};
  EXPECT_REFUSED(open(copy_x), "TensorRT has y as f16, not f32");
  copier.bindings["y"] = {.is_linear = false};
  EXPECT_REFUSED(open(copy_x), "TensorRT has y in a format that is not linear");
  copier.bindings = {{"x", {.is_on_host = true}}};
  EXPECT_REFUSED(open(copy_x), "TensorRT has x on the host");
}

TEST_P(Networks, AnAliasedOutputStartsAsACopyOfItsInput) {
  copier.bindings["y"] = {.aliased_input = "x"};
  const Tensor x = put(counting({3}));
  EXPECT_THAT(run(open(copy_x), {{"x", x}}), ElementsAre(9, 1, 2));
  EXPECT_THAT(values_of(x), ElementsAre(0, 1, 2));
}

TEST_P(Networks, AreCachedByTensorRtsVersionAndOptionsToo) {
  EXPECT_TRUE(open(copy_x).was_built());
  EXPECT_FALSE(open(copy_x).was_built());
  const Path plugin = scratch_folder() / "plugin.so";
  const std::vector<std::function<void()>> changes{
      [&] { copier.release = "2"; },
      [&] { options.tensorrt.workspace_bytes = 1; },
      [&] { options.tensorrt.optimization_level = 0; },
      [&] { write_file(options.tensorrt.plugins.emplace_back(plugin), "a"); },
      [&] { write_file(plugin, "b"); },
      [&] { options.backend = Backend::native; }};
  for (const auto& change : changes) {
    change();
    EXPECT_TRUE(open(copy_x).was_built());
  }
}

TEST_P(Networks, AFileNeedsItsOwnVersionOrIsBuiltAgainForEitherBackend) {
  const Path file = scratch_folder() / "a.engine";
  open(copy_x).save(file);
  EngineOptions plain{options.device};
  EXPECT_EQ(open_engine_file(file, plain, find).backend(), Backend::tensorrt);
  copier.release = "2";
  EXPECT_REFUSED(open_engine_file(file, plain, find),
                 "its TensorRT is 1, not 2; to build it for these, set EngineOptions::rebuild");
  plain.rebuild = true;
  for (const Backend backend : {Backend::tensorrt, Backend::native}) {
    plain.backend = backend;
    EXPECT_THAT(run(open_engine_file(file, plain, find), {{"x", counting({2})}}),
                ElementsAre(0, 1));
  }
}

TEST_P(Networks, TakeBuffersOfAnyAlignmentAndReplayOnlyTheLastShapes) {
  Execution execution = open(copy_x).execution();
  const Tensor x = put(counting({9}));
  const Tensor y = put(counting({9}));
  for (const int n : {2, 2, 2, 3, 2, 2, 2}) {
    execution.enqueue({{"x", x.slice(0, 5, 5 + n)}, {"y", y.slice(0, 1, 1 + n)}});
    execution.synchronize();
    EXPECT_EQ(values_of(y).at(n), 4 + n);
  }
  EXPECT_EQ(copier.enqueues, GetParam().is_cuda() ? 6 : 7);
}

TEST_P(Networks, AnOutputThatDependsOnTheDataGetsItsTrueShape) {
  copier.counts = true;
  const Engine engine = open([](Graph& g) {
    g.output("y", g.call_all(demo_pack().op("non_zero"), {g.input("x", f32, {{"n", 1, 4, 9}})})[0]);
  });
  EXPECT_NE(engine.capture_obstacle(), "");
  EXPECT_THAT(run(engine, {{"x", counting({5})}}), ElementsAre(7, 9));
}

TEST_P(Networks, AnOnnxFileIsKeyedByItsExternalDataAndAsksTensorRtForShapes) {
  const Path file = scratch_folder() / "a.onnx";
  const Tensor large = counting({1}, u8).broadcast_to({64 << 20}).converted(u8);
  const auto files =
      write_onnx(file, {.constants = {{{"w", u8, {64 << 20}}, [&] { return large.buffer(); }}}});
  EXPECT_REFUSED(open_onnx_file(file, options, find),
                 "the input x is f32[-1], so it needs a range");
  options.shapes["x"] = parse_shape_range("1:2:8");
  const Engine engine = open_onnx_file(file, options, find);
  EXPECT_EQ(engine.outputs()[0].range.opt, Extents{2});
  EXPECT_THAT(run(engine, {{"x", counting({3})}}), ElementsAre(0, 1, 2));
  EXPECT_REFUSED(run(engine, {{"x", counting({9})}}), "outside the engine's range");
  EXPECT_FALSE(open_onnx_file(file, options, find).was_built());
  write_file(files.at(1), "other weights");
  EXPECT_TRUE(open_onnx_file(file, options, find).was_built());

  engine.save(file.string() + ".engine");
  EXPECT_REFUSED(open_engine_file(file.string() + ".engine",
                                  {.device = options.device, .rebuild = true}, find),
                 "it has no graph");
  options.precision = Precision::fp16;
  EXPECT_REFUSED(open_onnx_file(file, options, find), "so it takes no precision");
}

TEST_P(Networks, AFunctionIsKeyedByItsVersionAndItsWeights) {
  const auto open_with = [&](float weight) {
    return open_network({.fill = [](auto&) {}}, {{{"w", floats({}, {weight})}}}, options, find)
        .was_built();
  };
  options.shapes["x"] = parse_shape_range("1:2:8");
  EXPECT_REFUSED(open_with(1), "give EngineOptions::graph_version");
  options.graph_version = "1";
  EXPECT_THAT((std::vector{open_with(1), open_with(1), open_with(2)}),
              ElementsAre(true, false, true));
  options.graph_version = "2";
  EXPECT_TRUE(open_with(2));
}

}  // namespace
}  // namespace opweld::test
