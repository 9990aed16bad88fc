#include "models/families.hpp"

namespace opweld {
namespace {

using Counts = std::vector<std::int64_t>;

struct Filter {
  std::int64_t channels;
  std::int64_t side;
  std::int64_t stride = 1;
};

// A convolution and its batch norm.
Value unit(const ModelSource& m, const std::string& name, Value x, const Filter& filter) {
  const auto scope = m.graph.scope(name);
  {
    const auto inner = m.graph.scope("convolution");
    const Value weight =
        m.graph.weight("weight", {filter.channels, x.dim(1).value(), filter.side, filter.side});
    x = m.graph.call("conv2d", {x, weight},
                     {{"stride", filter.stride}, {"padding", filter.side / 2}});
  }
  {
    const auto inner = m.graph.scope("normalization");
    std::vector inputs{x};
    for (const char* weight : {"weight", "bias", "running_mean", "running_var"})
      inputs.push_back(m.graph.weight(weight, {filter.channels}));
    x = m.graph.call("batch_norm", inputs);
  }
  return x;
}

Value block(const ModelSource& m, const Value& x, std::int64_t channels, std::int64_t stride) {
  const std::string type = m.config.text("layer_type", "bottleneck");
  if (type != "basic" && type != "bottleneck") m.config.refuse("layer_type", "basic or bottleneck");
  const bool is_early = m.config.flag("downsample_in_bottleneck", false);
  const std::vector<Filter> filters =
      type == "basic" ? std::vector<Filter>{{channels, 3, stride}, {channels, 3}}
                      : std::vector<Filter>{{channels / 4, 1, is_early ? stride : 1},
                                            {channels / 4, 3, is_early ? 1 : stride},
                                            {channels, 1}};
  const Value shortcut = stride == 1 && x.dim(1).value() == channels
                             ? x
                             : unit(m, "shortcut", x, {channels, 1, stride});
  Value y = x;
  for (std::size_t i = 0; i < filters.size(); ++i) {
    const std::string name = "layer." + std::to_string(i);
    y = unit(m, name, y, filters[i]);
    // transformers uses ReLU inside a block, whatever hidden_act is.
    const auto scope = m.graph.scope(name);
    if (i + 1 < filters.size()) y = m.graph.call("relu", {y});
  }
  return m.activate("hidden_act", "relu", y + shortcut);
}

Value encode_resnet(const ModelSource& m) {
  const Counts widths = m.config.counts("hidden_sizes", {256, 512, 1024, 2048});
  const Counts depths = m.config.counts("depths", {3, 4, 6, 3});
  if (widths.size() != depths.size())
    m.config.refuse("depths", "a number for each of hidden_sizes");
  Value x = m.pixels({"height", 224, 224, 224}, {"width", 224, 224, 224});
  const auto scope = m.encoder_scope("resnet", "embedder.embedder.convolution.weight");
  x = unit(m, "embedder.embedder", x, {m.config.count("embedding_size", 64), 7, 2});
  {
    const auto stem = m.graph.scope("embedder.embedder");
    x = m.activate("hidden_act", "relu", x);
  }
  {
    const auto pooler = m.graph.scope("embedder.pooler");
    x = m.graph.call("max_pool2d", {x}, {{"window", 3}, {"stride", 2}, {"padding", 1}});
  }
  for (std::size_t stage = 0; stage < widths.size(); ++stage) {
    const bool shrinks = stage > 0 || m.config.flag("downsample_in_first_stage", false);
    for (std::int64_t i = 0; i < depths[stage]; ++i) {
      const auto layer =
          m.graph.scope("encoder.stages." + std::to_string(stage) + ".layers." + std::to_string(i));
      x = block(m, x, widths[stage], shrinks && i == 0 ? 2 : 1);
    }
  }
  return x;
}

}  // namespace

Values define_resnet(const ModelSource& m) {
  const Value hidden = encode_resnet(m);
  const Value pooled =
      m.graph.call("reduce_mean", {hidden}, {{"axes", {2, 3}}, {"keep_axes", true}});
  Values results{{"last_hidden_state", hidden}, {"pooler_output", pooled}};
  if (!m.head({"ImageClassification"}).empty())
    results["logits"] =
        m.classifier("classifier.1", pooled.reshape({hidden.dim(0), hidden.dim(1)}));
  return results;
}

}  // namespace opweld
