#include "builtins/gemm/hopper_gemm.hpp"

#include <algorithm>

#include "builtins/gemm/normed_linear.hpp"
#include "core/integer.hpp"
#include "embedded/hopper_epilogue.cuh.hpp"
#include "embedded/hopper_gemm.cu.hpp"
#include "kernels/sm90/wgmma.hpp"
#include "operator/builders.hpp"
#include "operator/tensor_map.hpp"

namespace opweld {
namespace {

constexpr std::int64_t chunk_bytes = 128;
constexpr std::int64_t barrier_bytes = 512;
constexpr std::int64_t max_stages = 15;

// As in the kernel.
struct Tiling {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t split = 1;
  bool alternate = false;

  std::int64_t groups() const { return alternate ? 2 : rows / 64; }
  std::int64_t strips() const { return alternate ? rows / 64 : 1; }
};

class Problem {
 public:
  Problem(Tactic& t, HopperGemm gemm)
      : t_(t),
        gemm_(std::move(gemm)),
        x_(t.input("x")),
        weight_(t.input("weight")),
        y_(t.output("y")),
        columns_(weight_.dim(0).value()),
        channel_bytes_(weight_.dim(1).value() * size_of(x_.dtype())),
        taps_(gemm_.convolution ? (weight_.dim(2) * weight_.dim(3)).value() : 1),
        chunks_(taps_ * ceil_divide(channel_bytes_, chunk_bytes)),
        rows_(t, gemm_.convolution ? y_.dim(0) * y_.dim(2) * y_.dim(3)
                                   : volume(leading(x_.shape(), 1))) {}

  // Timed alone, small tilings rank otherwise than in a chain of different kernels. So `cycles`
  // chooses one for the typical rows, and the next two tactics leave those rows to it.
  void for_few_rows() { launch_in_one_wave(typical_rows()); }

  void for_256_rows() {
    t_.guard(exceeds_few());
    launch_in_one_wave(256);
  }

  void for_some_rows() {
    t_.guard(exceeds_few() && !rows_.is_counted() && !has_many_rows());
    launch({64, std::min<std::int64_t>(96, round_up(columns_, 16)), 1, true});
  }

  void for_many_rows(std::int64_t widest) {
    // Wide tiles leave no registers for a norm's moments.
    if (widest > 128 && (columns_ % widest != 0 || measures())) return t_.guard(false);
    const Tiling tiling{128, std::min(widest, round_up(columns_, 16)), 1, true};
    if (!rows_.is_counted()) {
      t_.guard(has_many_rows());
      // Wide tiles are a tenth faster, unless the last round of them leaves more of the GPU idle.
      if (widest > 128) t_.guard(10 * busiest_columns(widest) <= 11 * busiest_columns(128));
    }
    launch(tiling);
  }

 private:
  Dim tiles(const Tiling& tiling) const {
    return cdiv(rows_.most, tiling.rows) * ceil_divide(columns_, tiling.columns);
  }

  Condition has_many_rows() const { return 2 * tiles({128, 128}) > t_.multiprocessors(); }

  // The columns in all the tiles of the block that has the most.
  Dim busiest_columns(std::int64_t width) const {
    return cdiv(tiles({128, width}), t_.multiprocessors()) * width;
  }

  bool has(const char* norm_input) const { return gemm_.is_normed && t_.input(norm_input); }
  bool measures() const { return has("norm_weight"); }

  std::int64_t spans_in(const char* moments) const {
    return has(moments) ? t_.input(moments).dim(-1).value() / 2 : 0;
  }

  std::vector<Argument> norm_arguments() const {
    std::vector<Argument> arguments;
    const auto add = [&](const std::optional<TensorDesc>& tensor) {
      if (tensor) t_.guard(tensor->aligned(16));
      arguments.push_back(tensor ? *tensor : t_.on_device(0));
    };
    for (const char* name :
         {"x_moments", "x_drift", "residual_moments", "residual_drift", "norm_weight"})
      add(has(name) ? std::optional(t_.input(name)) : std::nullopt);
    for (const char* name : {"weighted", "moments"})
      add(measures() ? std::optional(t_.output(name)) : std::nullopt);
    arguments.emplace_back(measures() ? t_.attr<float>("epsilon") : 0);
    const double shrink = measures() ? t_.attr<float>("shrink") : 0;
    arguments.emplace_back(measures() && t_.attr<bool>("centred") ? shrink / moment_span : 0);
    arguments.emplace_back(shrink * shrink / moment_span);
    return arguments;
  }

  std::int64_t typical_rows() const { return std::max<std::int64_t>(t_.typical(rows_.exact), 1); }

  Condition exceeds_few() const {
    return best_in_one_wave(typical_rows()) ? rows_.most > typical_rows() : Condition(true);
  }

  void launch_in_one_wave(std::int64_t rows) const {
    const std::optional<Tiling> tiling = best_in_one_wave(rows);
    if (!tiling) return t_.guard(false);
    t_.guard(tiles(*tiling) * tiling->split <= t_.multiprocessors());
    launch(*tiling);
  }

  // All of a block's weights should be in place before its rows are, so few rows get many narrow
  // tiles.
  std::optional<Tiling> best_in_one_wave(std::int64_t rows) const {
    std::optional<Tiling> best;
    for (const std::int64_t height : {64, 128}) {
      for (const std::int64_t width : {16, 32, 48, 64, 96, 128}) {
        for (const std::int64_t split : {1, 2, 4, 8}) {
          const Tiling tiling{height, width, split};
          const std::int64_t blocks =
              ceil_divide(rows, height) * ceil_divide(columns_, width) * split;
          // Clusters cannot fill a GPU, whose multiprocessors come in uneven groups.
          const bool can_split = height == 64 && chunks_ % split == 0 && chunks_ / split >= 3 &&
                                 run(tiling) >= 4 && pieces(tiling) % split == 0 &&
                                 4 * blocks <= 3 * t_.multiprocessors();
          if (blocks <= t_.multiprocessors() && (split == 1 || can_split) &&
              (!measures() || 4 * run(tiling) == moment_span) &&
              (!best || cycles(tiling) < cycles(*best)))
            best = tiling;
        }
      }
    }
    return best;
  }

  // A rough time for a block, fitted on an H100 with the kernels in a chain. The tensor cores and
  // the loads from L2 overlap.
  std::int64_t cycles(const Tiling& tiling) const {
    const std::int64_t chunks = chunks_ / tiling.split;
    const std::int64_t resident =
        std::min(chunks, shared_limit() / chunk_bytes / (tiling.rows + tiling.columns));
    const std::int64_t products =
        chunks * tiling.rows / 64 * std::max(2 * tiling.columns, 64 + tiling.columns);
    const std::int64_t loads = 2 * (tiling.rows * chunks + tiling.columns * (chunks - resident));
    const std::int64_t stores = 8 * tiling.columns + (run(tiling) < 8 ? 200 : 0);
    return std::max(products, loads) + stores + (tiling.split > 1 ? 520 * tiling.split : 0);
  }

  std::int64_t shared_limit() const { return t_.state().request.target.shared_bytes; }

  std::int64_t run(const Tiling& tiling) const {
    const std::int64_t both = tiling.columns | columns_;
    return both % 32 == 0 ? 8 : both % 16 == 0 ? 4 : 2;
  }

  std::int64_t pieces(const Tiling& tiling) const { return 2 * tiling.columns / (4 * run(tiling)); }

  Argument x_map(const Tiling& tiling) const {
    if (!gemm_.convolution)
      return TensorMap{{channel_bytes_, rows_.most}, {channel_bytes_}, {tiling.rows}}.of(x_);
    const Convolution& c = *gemm_.convolution;
    t_.guard(!rows_.is_counted());
    const auto last = [&](int axis) {
      return c.padding[axis] - (weight_.dim(2 + axis).value() - 1) * c.dilation[axis];
    };
    for (const int axis : {0, 1})
      t_.guard(!c.is_transposed && c.groups == 1 && c.stride[axis] <= 8 && c.padding[axis] < 128 &&
               c.padding[axis] - last(axis) < 128);
    const Dim line = x_.dim(3) * channel_bytes_;
    return TensorMap{{channel_bytes_, x_.dim(3), x_.dim(2), x_.dim(0)},
                     {channel_bytes_, line, line * x_.dim(2)},
                     {tiling.rows},
                     {-c.padding[1], -c.padding[0], last(1), last(0), c.stride[1], c.stride[0]}}
        .of(x_);
  }

  // Row 8 j + 2 q + c of a span in shared memory is row run q + 2 j + c of the weight's.
  Argument weight_map(const Tiling& tiling) const {
    const std::int64_t row = taps_ * channel_bytes_;
    const std::int64_t span = 4 * run(tiling);
    return TensorMap{{row, 2, 4, span / 8, columns_ / span},
                     {row, row * span / 4, row * 2, row * span},
                     {2, 4, span / 8, tiling.columns / span}}
        .of(weight_);
  }

  void launch(const Tiling& tiling) const {
    const std::int64_t own = chunks_ / tiling.split;
    const std::int64_t extra =
        barrier_bytes + (tiling.split - 1) * pieces(tiling) / tiling.split * 128 * run(tiling) * 4;
    const std::int64_t room =
        (shared_limit() - extra) / ((tiling.rows + tiling.columns) * chunk_bytes);
    // Wider stages mean fewer waits, which is what a short kernel's time goes on.
    std::int64_t chunks = tiling.alternate ? 1 : 3;
    while (own % chunks != 0 || (own > room && room / chunks < 3)) --chunks;
    const std::int64_t steps = own / chunks;
    const std::int64_t stages =
        std::min({room / chunks, max_stages, tiling.alternate ? max_stages : steps});
    const std::int64_t early = !t_.input("weight").is_constant() || rows_.is_counted() ? 0
                               : tiling.alternate ? std::min(steps, stages)
                                                  : steps;
    Shape sizes{rows_.most, columns_, steps, early};
    if (const std::optional<Convolution>& c = gemm_.convolution) {
      sizes.insert(sizes.end(),
                   {y_.dim(2), y_.dim(3), weight_.dim(3), channel_bytes_, c->stride[0],
                    c->stride[1], c->padding[0], c->padding[1], c->dilation[0], c->dilation[1]});
    }

    const TensorDesc bias = t_.input("bias");
    const Argument null = t_.on_device(0);
    for (const TensorDesc& tensor :
         {x_, weight_, bias, y_, gemm_.residual.value_or(y_), gemm_.scale.value_or(y_)})
      t_.guard(tensor.aligned(16));
    t_.guard(rows_.most < std::int64_t{1} << 30U);
    const bool adds = gemm_.residual && *gemm_.residual;
    std::vector<Argument> arguments = norm_arguments();
    arguments.insert(arguments.begin(),
                     {x_map(tiling), weight_map(tiling), sizes, rows_.counted, bias,
                      adds ? *gemm_.residual : null, gemm_.scale ? *gemm_.scale : null, y_,
                      gemm_.output_factor});
    t_.kernel("hopper_gemm", x_.dtype() == i8 ? i32 : f32,
              bias          ? bias.dtype()
              : gemm_.scale ? f32
                            : x_.dtype(),
              y_.dtype(), gemm_.convolution.has_value(), tiling.strips(), tiling.columns,
              run(tiling), tiling.groups(), tiling.alternate, chunks, stages, tiling.split,
              activation_index(t_), gemm_.scale ? 1 + gemm_.scale->rank() : 0,
              static_cast<bool>(bias), adds, columns_ % tiling.columns != 0, spans_in("x_moments"),
              spans_in("residual_moments"), measures(), !measures() || t_.attr<bool>("keeps_y"))
        .source(with_hopper_parts(
            {{"multiply_add", x_.dtype(), tiling.columns}},
            std::string(embedded::hopper_epilogue_cuh).append(embedded::hopper_gemm_cu)))
        .grid(tiling.alternate ? min(tiles(tiling), t_.multiprocessors())
                               : ceil_divide(columns_, tiling.columns) * tiling.split,
              tiling.alternate ? 1 : cdiv(rows_.most, tiling.rows))
        .block(128 * tiling.groups() + (tiling.strips() * tiling.columns >= 256 ? 128 : 32))
        .cluster(static_cast<int>(tiling.split))
        .shared_bytes(stages * chunks * (tiling.rows + tiling.columns) * chunk_bytes + extra)
        .overlap_previous()
        .arg_list(arguments);
  }

  Tactic& t_;
  HopperGemm gemm_;
  TensorDesc x_;
  TensorDesc weight_;
  TensorDesc y_;
  std::int64_t columns_;
  std::int64_t channel_bytes_;
  std::int64_t taps_;
  std::int64_t chunks_;
  RowCount rows_;
};

}  // namespace

bool suits_hopper(const Tactic& t) {
  const TensorDesc weight = t.input("weight");
  const auto is_fixed = [](const Dim& extent) {
    return extent.is_constant() && extent.value() > 0 && extent.value() <= max_integer_depth;
  };
  return t.architecture() == 90 && weight.dtype() != f32 &&
         std::ranges::all_of(weight.shape(), is_fixed) && weight.dim(0).value() % 8 == 0 &&
         weight.dim(1).value() * size_of(weight.dtype()) % 16 == 0;
}

void add_hopper_tactics(const Declaration& op, HopperGemm (*describe)(Tactic&)) {
  const auto add = [&](const char* name, auto method, auto... arguments) {
    op.cuda(name, [=](Tactic& t) {
      suits_hopper(t) ? (Problem(t, describe(t)).*method)(arguments...) : t.guard(false);
    });
  };
  add("hopper_few", &Problem::for_few_rows);
  add("hopper_256", &Problem::for_256_rows);
  add("hopper_some", &Problem::for_some_rows);
  add("hopper_many_192", &Problem::for_many_rows, 192);
  add("hopper_many_128", &Problem::for_many_rows, 128);
}

}  // namespace opweld
