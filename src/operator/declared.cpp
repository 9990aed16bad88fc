// A Definition that resolves by running a declaration's functions.
#include <algorithm>

#include "core/interruption.hpp"
#include "core/layout.hpp"
#include "core/memory.hpp"
#include "core/text.hpp"
#include "operator/builders.hpp"
#include "operator/formats.hpp"
#include "operator/gradient.hpp"

namespace opweld {
namespace {

using DeclaredTactic = DeclarationState::DeclaredTactic;

// Whatever an author's code throws is a refusal, and reaches the caller as one.
template <class Code>
auto run_authors(const Code& code) {
  try {
    return code();
  } catch (const Error&) {
    throw;
  } catch (const InternalError&) {
    throw;
  } catch (const std::exception& error) {
    check_interruption();
    throw Error(error.what());
  }
}

// An address with the lower of two alignments.
Dim least_aligned(const Dim& a, const Dim& b) {
  if (identical(a, 0) || identical(a, b)) return b;
  if (identical(b, 0)) return a;
  Dim alignment = 0;
  for (std::int64_t bytes = buffer_alignment; bytes > 1; bytes /= 2) {
    alignment = select(a % bytes == 0 && b % bytes == 0, alignment, bytes / 2);
  }
  return alignment;
}

class DeclaredBody final : public Body {
 public:
  DeclaredBody(const Schema& schema, Request request, std::unique_ptr<Callback> callback)
      : schema_(schema), request_(std::move(request)), callback_(std::move(callback)) {}

  std::vector<std::string> candidates(const Frame& frame) override {
    return run_authors([&] {
      return callback_->candidates(from_state<Call>(CallState{schema_, request_, frame}));
    });
  }
  void prepare(const Frame& frame, std::string_view choice) override {
    run_authors([&] {
      callback_->prepare(from_state<Call>(CallState{schema_, request_, frame}), choice);
    });
  }
  void run(const Frame& frame) override {
    run_authors([&] { callback_->run(from_state<Call>(CallState{schema_, request_, frame})); });
  }

 private:
  const Schema& schema_;
  Request request_;
  std::unique_ptr<Callback> callback_;
};

class DeclaredOperator final : public Definition {
 public:
  DeclaredOperator(DeclarationState state, std::string digest)
      : state_(std::move(state)), digest_(std::move(digest)) {
    validate(schema());
    for (const OutputSchema& output : schema().outputs) {
      if (!output.like.empty() || state_.describe) continue;
      fail("nothing gives the output {} a shape; add shapes(), or use output_like", output.name);
    }
    for (const DeclaredTactic& tactic : state_.tactics) {
      about("the tactic " + tactic.name, [&] { add_formats(tactic); });
    }
  }

  const Schema& schema() const override { return state_.schema; }
  const Bundle& bundle() const override { return bundle_; }
  const std::string& digest() const override { return digest_; }
  OnnxWriter onnx_writer() const override { return state_.onnx_writer; }

  ResolvedSignature signature(const Request& request) const override {
    SignatureState state{schema(), request};
    for (const OutputSchema& output : schema().outputs) {
      state.result.outputs.push_back(absent_operand());
      if (output.like.empty()) continue;
      const Operand& model = request.inputs.at(schema().input_position(output.like));
      state.result.outputs.back() = dense_operand(model.dtype, model.shape);
      state.result.outputs.back().scale = model.scale;
    }
    Signature builder = from_state<Signature>(state);
    if (state_.describe) run_authors([&] { state_.describe(builder); });
    for (std::size_t i = 0; i < schema().outputs.size(); ++i) finish_output(builder, i);
    if (request.epilogue) add_epilogue(*request.epilogue, state.result);
    return std::move(state.result);
  }

  std::vector<ResolvedTactic> tactics(const Request& request) const override {
    std::vector<ResolvedTactic> found;
    for_each_tactic(request, "",
                    [&](TacticState& state) { found.push_back(std::move(state.result)); });
    return found;
  }

  std::unique_ptr<Body> open(const Request& request, const std::string& tactic) const override {
    std::unique_ptr<Callback> callback;
    for_each_tactic(request, tactic, [&](const TacticState& state) {
      if (state.make_callback) callback = run_authors(state.make_callback);
    });
    if (!callback) fail("it has no callback tactic {} for these inputs here", tactic);
    return std::make_unique<DeclaredBody>(schema(), request, std::move(callback));
  }

 private:
  struct Formats {
    std::vector<std::vector<DType>> types;
    std::vector<std::vector<Layout>> layouts;
  };

  void add_formats(const DeclaredTactic& tactic) {
    for (const DeclaredTactic* other = state_.tactics.data(); other != &tactic; ++other) {
      if (other->name == tactic.name && other->device == tactic.device) {
        fail("it is declared twice");
      }
    }
    state_.schema.tactics.push_back({tactic.name, tactic.device});
    if (tactic.name.empty() || !tactic.describe) fail("it needs a name and a function");
    const std::size_t inputs = schema().inputs.size();
    formats_.push_back(formats_of(tactic));
    for (const std::vector<Layout>& layouts : formats_.back().layouts) {
      for (std::size_t i = 0; i < inputs; ++i) {
        std::vector<Layout>& known = state_.schema.inputs[i].layouts;
        const bool is_new = std::count(known.begin(), known.end(), layouts[i]) == 0;
        if (is_new && layouts[i] != Layout::linear) known.push_back(layouts[i]);
      }
    }
  }

  Formats formats_of(const DeclaredTactic& tactic) const {
    const std::size_t inputs = schema().inputs.size();
    const std::size_t positions = inputs + schema().outputs.size();
    Formats formats{expand_types(tactic.types, positions),
                    expand_layouts(tactic.layouts, positions)};
    for (const std::vector<Layout>& layouts : formats.layouts) {
      for (std::size_t i = 0; i < schema().outputs.size(); ++i) {
        const int input = schema().aliased_input(i);
        if (input < 0 || layouts[input] == layouts[inputs + i]) continue;
        fail("{} aliases {}, so they cannot be {} and {}", schema().outputs[i].name,
             schema().outputs[i].like, layouts[inputs + i], layouts[input]);
      }
    }
    return formats;
  }

  void finish_output(Signature& builder, std::size_t index) const {
    const OutputSchema& declared = schema().outputs[index];
    Operand& output = state_of(builder).result.outputs[index];
    if (!output.present) fail("its shapes function did not describe the output {}", declared.name);
    output.name = declared.name;
    if (!declared.in_place) return;
    const TensorDesc input = builder.input(declared.like);
    builder.require(input.dtype() == output.dtype && input.size() == volume(output.shape),
                    formatted("{} is {} and aliases {}, so their types and volumes must be equal",
                              declared.name, output, declared.like));
  }

  static void add_epilogue(const EpilogueData& epilogue, ResolvedSignature& signature) {
    Operand& output = signature.outputs[0];
    signature.own_dtype = std::exchange(output.dtype, epilogue.dtype);
    if (epilogue.is_paired) output.shape.back() = output.shape.back() / 2;
    output.strides = dense_strides(output.shape);
  }

  // Whether an epilogue, and not the operator, decides the type and layout of a request's tensor.
  static bool is_the_epilogues(const Request& request, std::size_t position) {
    return request.epilogue && position >= request.own_inputs() &&
           position <= request.inputs.size();
  }

  // The declared position that the tensor at `position` of a request belongs to.
  std::size_t declared_position(const Request& request, std::size_t position) const {
    if (position < request.inputs.size()) return std::min(position, schema().inputs.size() - 1);
    return std::min(position - request.inputs.size(), schema().outputs.size() - 1) +
           schema().inputs.size();
  }

  // Inputs, then outputs with data-dependent extents at their bounds.
  static std::vector<Operand> operands_of(const Request& request,
                                          const ResolvedSignature& signature) {
    std::vector<Operand> operands = request.inputs;
    for (std::size_t i = 0; i < signature.outputs.size(); ++i) {
      Operand& output = operands.emplace_back(signature.outputs[i]);
      for (Dim& extent : output.shape) extent = at_upper_bounds(extent, signature.sizes);
      if (i < request.destinations.size()) output.address = request.destinations[i].address;
    }
    return operands;
  }

  bool takes_types(const Formats& formats, const Request& request,
                   const std::vector<Operand>& operands) const {
    const auto fits = [&](const std::vector<DType>& types) {
      for (std::size_t i = 0; i < operands.size(); ++i) {
        const bool counts =
            operands[i].present && !operands[i].has_values && !is_the_epilogues(request, i);
        if (counts && operands[i].dtype != types[declared_position(request, i)]) return false;
      }
      return true;
    };
    return formats.types.empty() || std::any_of(formats.types.begin(), formats.types.end(), fits);
  }

  // Puts the tactic's operands in these layouts, unless a rank is too small for one.
  bool lay_out(TacticState& state, const std::vector<Layout>& layouts) const {
    std::vector<Operand>& operands = state.result.operands;
    const std::size_t inputs = state.request.inputs.size();
    for (std::size_t i = 0; i < operands.size(); ++i) {
      Operand& operand = operands[i];
      if (!operand.present || operand.has_values) continue;
      const Operand given = operand;
      operand.layout = is_the_epilogues(state.request, i)
                           ? Layout::linear
                           : layouts[declared_position(state.request, i)];
      if (operand.shape.size() < facts_of(operand.layout).min_rank) return false;
      operand.strides = layout_strides(operand.shape, operand.layout);
      if (i < inputs) follow_input(operand, given);
    }
    for (std::size_t i = 0; i < schema().outputs.size(); ++i) {
      const int position = schema().aliased_input(i);
      if (position < 0) continue;
      Operand& input = operands[position];
      Operand& output = operands[inputs + i];
      if (input.layout != Layout::linear && !identical(input.shape, output.shape)) return false;
      // An in-place input may be changed where it is or in a copy, so only the alignment that both
      // addresses have is known.
      input.address = output.address = least_aligned(input.address, output.address);
      input.is_constant = false;
    }
    return true;
  }

  // Those that suit a request, or just the one called `only` if that is not empty.
  template <class Visit>
  void for_each_tactic(const Request& request, std::string_view only, const Visit& visit) const {
    const ResolvedSignature resolved = signature(request);
    const std::vector<Operand> operands = operands_of(request, resolved);
    const auto offer = [&](const DeclaredTactic& declared, const Formats& formats) {
      if (declared.device.value_or(request.target.kind) != request.target.kind) return;
      if (!takes_types(formats, request, operands)) return;
      for (const std::vector<Layout>& layouts : formats.layouts) {
        const std::string name = formats.layouts.size() > 1
                                     ? formatted("{}[{}]", declared.name, join(layouts, ","))
                                     : declared.name;
        if (!only.empty() && name != only) continue;
        TacticState state{schema(), request, resolved, {name, operands}};
        state.result.checks_overflow = schema().has(Trait::bounded);
        if (!lay_out(state, layouts)) continue;
        about("the tactic " + state.result.name, [&] { describe(declared, state); });
        if (!state.result.guard.never() && (state.has_epilogue || !request.epilogue)) visit(state);
      }
    };
    for (std::size_t i = 0; i < formats_.size(); ++i) offer(state_.tactics[i], formats_[i]);
    if (!state_.list_tactics) return;
    const auto outputs = std::span(operands).subspan(request.inputs.size());
    for (const DeclaredTactic& listed :
         run_authors([&] { return state_.list_tactics(request, outputs); })) {
      offer(listed, formats_of(listed));
    }
  }

  static void describe(const DeclaredTactic& declared, TacticState& state) {
    Tactic builder = from_state<Tactic>(state);
    run_authors([&] { declared.describe(builder); });
    const ResolvedTactic& tactic = state.result;
    if (tactic.guard.never()) return;
    const bool is_list = tactic.body == ResolvedTactic::Body::launches;
    if (is_list == tactic.launches.empty()) {
      fail("it needs one body: launches, a callback or a view");
    }
    if (is_list && !state.request.target.is_cuda()) fail("a CPU cannot launch kernels");
    for (const Launch& launch : tactic.launches) {
      if (launch.is_memset() || (!launch.grid.empty() && !launch.block.empty())) continue;
      fail("the launch of {} needs a grid() and a block()", launch.entry);
    }
  }

  DeclarationState state_;
  std::vector<Formats> formats_;
  std::string digest_;
  Bundle bundle_;
};

}  // namespace

std::vector<DefinitionPointer> declare_operators(const std::string& pack_name,
                                                 const std::function<void(PackBuilder&)>& declare,
                                                 const std::string& digest) {
  PackBuilderState state{pack_name};
  PackBuilder builder = from_state<PackBuilder>(state);
  run_authors([&] { declare(builder); });
  std::vector<DefinitionPointer> definitions;
  for (DeclarationState& declared : state.operators) {
    const OperatorId id = declared.schema.id;
    for (const DefinitionPointer& other : definitions) {
      if (other->schema().id == id) fail("{}: version {} is declared twice", id.name, id.version);
    }
    about(id.name, [&] {
      definitions.push_back(std::make_shared<DeclaredOperator>(std::move(declared), digest));
    });
  }
  validate_gradients(definitions);
  return definitions;
}

}  // namespace opweld
