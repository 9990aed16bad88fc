#include "builtins/gemm/hopper_gemm.hpp"

#include <algorithm>

#include "builtins/gemm/hopper_tiling.hpp"
#include "builtins/gemm/normed_linear.hpp"
#include "core/integer.hpp"
#include "embedded/hopper_f32.cuh.hpp"
#include "embedded/hopper_finish.cuh.hpp"
#include "embedded/hopper_gemm.cu.hpp"
#include "embedded/hopper_measure.cuh.hpp"
#include "embedded/hopper_tiles.cuh.hpp"
#include "kernels/sm90/wgmma.hpp"
#include "kernels/source.hpp"
#include "operator/builders.hpp"
#include "opweld/tensor_map.hpp"
#include "schedule/direction.hpp"

namespace opweld {
namespace {

constexpr std::int64_t barrier_bytes = 512;
constexpr std::int64_t max_stages = 15;

const Operand& weight_of(const Tactic& t) {
  return state_of(t).request.inputs[state_of(t).schema.input_position("weight")];
}

class HopperTactics : private HopperProblem {
 public:
  HopperTactics(Tactic& t, HopperGemm gemm)
      : HopperProblem(weight_of(t), state_of(t).request.target),
        t_(t),
        gemm_(std::move(gemm)),
        x_(t.input("x")),
        weight_(t.input("weight")),
        y_(t.output("y")),
        rows_(t, gemm_.convolution ? y_.dim(0) * y_.dim(2) * y_.dim(3)
                                   : volume(leading(x_.shape(), 1))) {
    if (measures()) moment_span = t_.attr<int>("span");
    if (gemm_.convolution) group_columns = columns / gemm_.convolution->groups;
    few_ = best_in_one_wave(typical_rows());
  }

  // Timed alone, small tilings rank otherwise than in a chain of different kernels. So `cycles`
  // chooses one for the typical rows, and the next tactic leaves those rows to it.
  void for_few_rows() {
    if (!few_) return t_.guard(false);
    t_.guard(is_one_wave(*few_) && !fits_fewer(2));
    launch(*few_);
  }

  // Well below the typical rows, the large tiles that suit those would leave much of the GPU idle.
  void for_fewer_rows(std::int64_t thirds) {
    const std::optional<Tiling> tiling = tiling_for_fewer(thirds);
    if (!tiling) return t_.guard(false);
    t_.guard(fits_fewer(thirds) && !fits_fewer(thirds - 1));
    launch(*tiling);
  }

  void for_some_rows() {
    // There may be no such rows, which the guards alone would not show.
    if (few_) {
      const std::int64_t across = ceil_divide(columns, few_->columns) * few_->split;
      if (are_many(target.multiprocessors / across * few_->rows + 1).always())
        return t_.guard(false);
    }
    t_.guard(exceeds_few() && !rows_.is_counted() && !has_many_rows());
    launch(is_f32 ? persistent(128, 64) : persistent(64, is_width_fixed() ? moment_span : 96));
  }

  void for_many_rows(std::int64_t widest) {
    // With a norm's work on top, one group takes too long over a block's only tile.
    if (gemm_.is_normed && !rows_.is_counted()) t_.guard(exceeds_few());
    if (is_width_fixed()) {
      if (widest != 128) return t_.guard(false);
      t_.guard(rows_.is_counted() || has_many_rows());
      return launch(persistent(128, moment_span));
    }
    // Wide tiles leave no registers for the moments of short spans.
    if (widest > 128 && (group_columns % widest != 0 || measures() || is_f32))
      return t_.guard(false);
    // Narrow ones are for f32, whose tiles take so long that an idle round costs the most.
    if (widest < 128 && (!is_f32 || columns <= widest)) return t_.guard(false);
    if (!rows_.is_counted()) {
      t_.guard(has_many_rows());
      t_.guard(is_worth_width(rows_.most, widest));
    }
    launch(persistent(128, widest));
  }

 private:
  Tiling persistent(std::int64_t rows, std::int64_t widest) const {
    std::int64_t width = std::min(widest, round_up(columns, columns > 16 ? 32 : 16));
    while (width > 32 && !stays_in_group(width)) width -= 32;
    return {rows, width, 1, is_f32 ? Tiling::Tiles::together : Tiling::Tiles::alternately};
  }

  Dim tiles(const Tiling& tiling) const {
    return cdiv(rows_.most, tiling.rows) * ceil_divide(columns, tiling.columns);
  }

  Condition is_one_wave(const Tiling& tiling) const {
    return tiles(tiling) * tiling.split <= t_.multiprocessors();
  }

  Condition are_many(const Dim& rows) const {
    return 2 * cdiv(rows, 128) * ceil_divide(columns, 128) > t_.multiprocessors();
  }
  Condition has_many_rows() const { return are_many(rows_.most); }

  bool has(const char* norm_input) const { return gemm_.is_normed && t_.input(norm_input); }
  bool adds() const { return gemm_.residual && *gemm_.residual; }
  bool measures() const { return has("norm_weight"); }

  std::int64_t spans_in(const char* moments) const {
    return has(moments) ? t_.input(moments).dim(-1).value() / 2 : 0;
  }

  // As `Operands` in hopper_finish.cuh.
  Argument operands() const {
    std::vector<Argument> members;
    const auto add = [&](const std::optional<TensorDesc>& tensor) {
      if (tensor) t_.guard(tensor->aligned(16));
      members.push_back(tensor ? *tensor : t_.on_device(0));
    };
    for (const auto& tensor : {std::optional(t_.input("bias")), gemm_.residual, gemm_.scale})
      add(tensor);
    for (const char* name :
         {"x_moments", "x_drift", "residual_moments", "residual_drift", "norm_weight"})
      add(has(name) ? std::optional(t_.input(name)) : std::nullopt);
    for (const char* name : {"weighted", "moments"})
      add(measures() ? std::optional(t_.output(name)) : std::nullopt);
    for (const char* name : {"x_moments", "residual_moments"})
      members.emplace_back(has(name) && t_.input(name).rank() > 1 ? 2 * spans_in(name) : 0);
    const double shrink = measures() ? t_.attr<float>("shrink") : 0;
    const auto span = static_cast<double>(std::max(moment_span, short_span));
    members.insert(members.end(), {measures() ? t_.attr<float>("epsilon") : 0,
                                   measures() && t_.attr<bool>("centred") ? shrink / span : 0,
                                   shrink * shrink / span});
    return Argument::record(members);
  }

  std::int64_t typical_rows() const { return std::max<std::int64_t>(t_.typical(rows_.exact), 1); }

  Condition exceeds_few() const { return few_ ? rows_.most > typical_rows() : Condition(true); }

  // For some thirds of the typical rows. Up to 1024 rows, and in a plan that fuses norms into such
  // tiles, the next plan is near enough to take those.
  std::optional<Tiling> tiling_for_fewer(std::int64_t thirds) const {
    if (thirds == 0 || !few_ || few_->rows * few_->columns < 128 * 128 || typical_rows() <= 1024 ||
        gemm_.is_normed || gemm_.convolution || rows_.is_counted())
      return std::nullopt;
    return best_in_one_wave(typical_rows() * thirds / 3);
  }

  Condition fits_fewer(std::int64_t thirds) const {
    const std::optional<Tiling> tiling = tiling_for_fewer(thirds);
    if (!tiling) return false;
    return rows_.most < typical_rows() && is_one_wave(*tiling);
  }

  Argument row_map(const TensorDesc& tensor, std::int64_t bytes, const Tiling& tiling) const {
    return TileMap{bytes, {{.extent = rows_.most, .stride_bytes = bytes, .box = tiling.rows}}}.of(
        tensor);
  }

  Argument x_map(const Tiling& tiling) const {
    if (!gemm_.convolution) return row_map(x_, channel_bytes, tiling);
    const Convolution& c = *gemm_.convolution;
    t_.guard(!rows_.is_counted());
    const auto last = [&](int axis) {
      return c.padding[axis] - (weight_.dim(2 + axis).value() - 1) * c.dilation[axis];
    };
    // A chunk must end with its group, since only what lies outside x reads as zeros.
    t_.guard(c.groups == 1 || (channel_bytes % chunk_bytes == 0 && stays_in_group(tiling.columns) &&
                               !is_f32 && !gemm_.epilogue.is_paired()));
    for (const int axis : {0, 1})
      t_.guard(!c.is_transposed && c.stride[axis] <= 8 && c.padding[axis] < 128 &&
               c.padding[axis] - last(axis) < 128);
    const auto along = [&](int axis) {
      return WindowMap::Axis{.extent = x_.dim(2 + axis),
                             .first_corner = -c.padding[axis],
                             .last_corner = last(axis),
                             .step = c.stride[axis]};
    };
    return WindowMap{.pixel_bytes = c.groups * channel_bytes,
                     .width = along(1),
                     .height = along(0),
                     .images = x_.dim(0),
                     .box_pixels = tiling.rows}
        .of(x_);
  }

  // Results of 8 bits leave in whole vectors too.
  std::int64_t run(const Tiling& tiling) const {
    const bool is_long = size_of(y_.dtype()) == 1 && tiling.alternate() &&
                         !gemm_.epilogue.is_paired() && tiling.columns % 64 == 0 &&
                         columns % 64 == 0;
    return is_long ? 16 : HopperProblem::run(tiling);
  }

  bool has_cut_span(const Tiling& tiling) const { return columns % (4 * run(tiling)) != 0; }

  // Row 8 j + 2 q + c of a span in shared memory is row run q + 2 j + c of the weight's. With
  // paired columns, c picks the half of the weight instead, so that a thread has both of a pair.
  Argument weight_map(const Tiling& tiling, std::int64_t twins) const {
    const std::int64_t row = taps * channel_bytes;
    const std::int64_t span = 4 * run(tiling);
    const std::int64_t step = gemm_.epilogue.is_paired() ? row / 2 : row;
    const TileMap::Axis c{2, gemm_.epilogue.is_paired() ? step * columns : step, 2};
    const TileMap::Axis q{4, step * run(tiling), 4};
    const TileMap::Axis j{span / 8, step * 2, span / 8};
    if (has_cut_span(tiling)) {
      const TileMap::Axis runs{columns / run(tiling), q.stride_bytes, 4};
      return TileMap{row, {c, runs, j}}.of(weight_);
    }
    return TileMap{row, {c, q, j, {columns / span, step * span, tiling.columns / span / twins}}}.of(
        weight_);
  }

  struct Stages {
    std::int64_t chunks;  ///< In each.
    std::int64_t count;
    std::int64_t steps;  ///< Stages that a block takes for a tile.
    std::int64_t
        early_steps;  ///< Those whose weights it may fetch before the previous kernel ends.
    std::int64_t shared_bytes;
    bool keep_weights;
    std::int64_t residual_steps;  ///< 0 if threads load the residual themselves.
  };

  // A wide tile has no registers in which a residual could arrive behind its MMAs.
  std::int64_t residual_steps_for(const Tiling& tiling, std::int64_t stage_bytes,
                                  std::int64_t stages) const {
    if (!adds() || is_f32 || gemm_.epilogue.is_paired() || run(tiling) != 8 ||
        (!tiling.alternate() && tiling.columns <= 128))
      return 0;
    const std::int64_t steps =
        ceil_divide(ceil_divide(tiling.columns, 64), stage_bytes / (tiling.rows * chunk_bytes));
    // A group awaits all of it while it still holds its last chunk's stage.
    return steps < stages ? steps : 0;
  }

  Stages stages_for(const Tiling& tiling) const {
    const std::int64_t own = chunks / tiling.split;
    const std::int64_t extra =
        (is_f32 ? 4 : 1) * barrier_bytes +
        (tiling.split - 1) * pieces(tiling) / tiling.split * 128 * run(tiling) * 4;
    const std::int64_t bytes = (tiling.rows + (is_f32 ? 2 : 1) * tiling.columns) * chunk_bytes;
    const std::int64_t room = (target.shared_bytes - reserved_shared_bytes - extra) / bytes;
    // Wider stages mean fewer waits, which is what a short kernel's time goes on.
    std::int64_t each = tiling.persists() || is_f32 ? 1 : 3;
    while (own % each != 0 || (own > room && room / each < 3)) --each;
    const std::int64_t steps = own / each;
    std::int64_t count = std::min(room / each, max_stages);
    // If all of a block's tiles have the same columns, and a lap of the ring is a whole number of
    // tiles, each stage always has the same weights. Small ones are slow to load again and again,
    // since all blocks then ask for the same few lines of L2.
    const bool keep_weights = tiling.persists() && !is_f32 && 3 * (count % steps) <= count &&
                              t_.multiprocessors() % ceil_divide(columns, tiling.columns) == 0;
    if (keep_weights) count -= count % steps;
    const std::int64_t residual_steps =
        keep_weights ? 0 : residual_steps_for(tiling, each * bytes, count);
    if (!tiling.persists()) count = std::min({room / each, max_stages, steps + residual_steps});
    const bool can_start_early = weight_.is_constant() && !rows_.is_counted();
    return {each,
            count,
            steps,
            !can_start_early    ? 0
            : tiling.persists() ? std::min(steps, count)
                                : steps,
            count * each * bytes + extra,
            keep_weights,
            residual_steps};
  }

  // Deep, square tiles ask more of L2 than it gives, unless two blocks share their weights. That
  // has gained only beside a norm, where no library's kernel can stand in.
  std::int64_t twins_for(const Tiling& tiling) const {
    const std::int64_t down = ceil_divide(typical_rows(), tiling.rows);
    const auto rounds = [&](std::int64_t count) {
      return ceil_divide(count * ceil_divide(columns, 128), target.multiprocessors);
    };
    const bool is_square = tiling.alternate() && tiling.rows == 128 && tiling.columns == 128;
    const bool can_share =
        !rows_.is_counted() && !has_cut_span(tiling) && target.multiprocessors % 2 == 0;
    const bool gains =
        gemm_.is_normed && is_square && chunks >= 12 && rounds(round_up(down, 2)) == rounds(down);
    return can_share && gains ? 2 : 1;
  }

  std::string config(const Tiling& tiling, const Stages& stages) const {
    const TensorDesc bias = t_.input("bias");
    return config_struct(
        "Config", {{"Sum", x_.dtype() == i8 ? i32 : f32},
                   {"Addend", bias          ? bias.dtype()
                              : gemm_.scale ? f32
                                            : x_.dtype()},
                   {"has_windows", gemm_.convolution.has_value()},
                   {"group_tiles", group_columns < columns ? group_columns / tiling.columns : 0},
                   {"strips", tiling.strips()},
                   {"columns", tiling.columns},
                   {"run", run(tiling)},
                   {"groups", tiling.groups()},
                   {"persists", tiling.persists()},
                   {"alternate", tiling.alternate()},
                   {"is_f32", is_f32},
                   {"chunks", stages.chunks},
                   {"stages", stages.count},
                   {"keeps_weights", stages.keep_weights},
                   {"split", tiling.split},
                   {"twins", twins_for(tiling)},
                   {"scales", gemm_.scale ? 1 + gemm_.scale->rank() : 0},
                   {"biased", static_cast<bool>(bias)},
                   {"adds", adds()},
                   {"residual_steps", stages.residual_steps},
                   {"has_cut_span", has_cut_span(tiling)},
                   {"ragged", columns % tiling.columns != 0},
                   {"x_spans", spans_in("x_moments")},
                   {"residual_spans", spans_in("residual_moments")},
                   {"measures", measures()},
                   {"moment_span", std::max(moment_span, short_span)},
                   {"keeps_y", !measures() || t_.attr<bool>("keeps_y")}});
  }

  void launch(const Tiling& tiling) const {
    const Stages stages = stages_for(tiling);
    const std::int64_t twins = twins_for(tiling);
    Shape sizes{rows_.most, columns, stages.steps, stages.early_steps,
                tiling.persists() && !rows_.is_counted() ? backwards_symbol() : 0};
    if (const std::optional<Convolution>& c = gemm_.convolution) {
      sizes.insert(sizes.end(),
                   {y_.dim(2), y_.dim(3), weight_.dim(3), channel_bytes, c->stride[0], c->stride[1],
                    c->padding[0], c->padding[1], c->dilation[0], c->dilation[1]});
    }
    t_.guard(x_.aligned(16) && weight_.aligned(16) && rows_.most < std::int64_t{1} << 30U);
    if (state_of(t_).result.guard.never()) return;
    const std::string source = formatted(
        "{}{}{}{}{}{}{}", config(tiling, stages),
        gemm_.epilogue.source(t_, static_cast<int>(std::max<std::int64_t>(run(tiling), 8))),
        embedded::hopper_finish_cuh, embedded::hopper_measure_cuh, embedded::hopper_tiles_cuh,
        embedded::hopper_f32_cuh, embedded::hopper_gemm_cu);
    // It checks what it stores for a norm too.
    state_of(t_).result.checks_overflow = true;
    const bool has_windows = gemm_.convolution.has_value();
    const Argument plain =
        Argument::record({x_, weight_, weight_.dim(1), taps, has_windows ? x_.dim(2) : 1,
                          has_windows ? x_.dim(3) : 1});
    t_.kernel("hopper_gemm")
        .source(with_hopper_parts({{"multiply_add", x_.dtype(), tiling.columns, is_f32}}, source))
        .grid(tiling.persists()
                  ? min(twins * tiles({twins * tiling.rows, tiling.columns}), t_.multiprocessors())
                  : ceil_divide(columns, tiling.columns) * tiling.split,
              tiling.persists() ? 1 : cdiv(rows_.most, tiling.rows))
        .block(128 * tiling.groups() +
               (is_f32 || tiling.strips() * tiling.columns >= 256 ? 128 : 32))
        .cluster(static_cast<int>(tiling.split * twins))
        .shared_bytes(stages.shared_bytes)
        .overlap_previous()
        .args(x_map(tiling), weight_map(tiling, twins),
              stages.residual_steps > 0 ? row_map(*gemm_.residual, 2 * columns, tiling)
                                        : Argument(Shape{0}),
              sizes, rows_.counted, operands(), gemm_.epilogue.argument(), plain);
  }

  Tactic& t_;
  HopperGemm gemm_;
  TensorDesc x_;
  TensorDesc weight_;
  TensorDesc y_;
  RowCount rows_;
  std::optional<Tiling> few_;  ///< For the typical rows, if they fit in one wave.
};

}  // namespace

bool has_hopper_tactics(const Tactic& t) {
  const Operand& weight = weight_of(t);
  const auto is_tf32 = [](const NamedAttribute& each) { return each.name == "tf32"; };
  const std::vector<NamedAttribute>& attributes = state_of(t).request.attributes;
  const auto tf32 = std::ranges::find_if(attributes, is_tf32);
  // A library's single product is the faster, where that is allowed.
  if (weight.dtype == f32 && (tf32 == attributes.end() || tf32->value.as<bool>())) return false;
  return suits_hopper(weight, state_of(t).request.target);
}

void add_hopper_tactics(const Declaration& op, HopperGemm (*describe)(Tactic&)) {
  const auto add = [&](const char* name, auto method, auto... arguments) {
    op.cuda(name, [=](Tactic& t) {
      if (!has_hopper_tactics(t)) return t.guard(false);
      (HopperTactics(t, describe(t)).*method)(arguments...);
    });
  };
  add("hopper_few", &HopperTactics::for_few_rows);
  add("hopper_fewer", &HopperTactics::for_fewer_rows, 2);
  add("hopper_fewest", &HopperTactics::for_fewer_rows, 1);
  add("hopper_some", &HopperTactics::for_some_rows);
  add("hopper_many_192", &HopperTactics::for_many_rows, 192);
  add("hopper_many_128", &HopperTactics::for_many_rows, 128);
  add("hopper_many_96", &HopperTactics::for_many_rows, 96);
}

}  // namespace opweld
