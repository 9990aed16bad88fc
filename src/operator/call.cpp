#include <atomic>
#include <exception>

#include "core/text.hpp"
#include "operator/builders.hpp"

namespace opweld {

std::size_t Call::count(std::string_view input) const {
  return input_count(state_.schema, state_.request, input);
}

const View& Call::input(std::string_view name, std::size_t index) const {
  if (count(name) == 0) fail("the input {} was omitted; ask count() first", name);
  return tensors()[input_position(state_.schema, state_.request, name, index)];
}

const View& Call::output(std::string_view name) const {
  return tensors()[state_.request.inputs.size() + state_.schema.output_position(name)];
}

std::span<const View> Call::tensors() const { return state_.frame.tensors; }

const Attribute& Call::attr(std::string_view name) const {
  return state_.request.attributes.at(state_.schema.attribute_position(name)).value;
}

void* Call::workspace() const { return state_.frame.workspace; }

Stream Call::stream() const { return state_.frame.stream; }

void Call::run_pieces(std::int64_t count, std::int64_t grain, const void* body,
                      void (*invoke)(const void*, std::int64_t, std::int64_t)) const {
  // The threads may belong to another library, so an exception is carried around them.
  struct Job {
    const void* body;
    decltype(invoke) call;
    std::atomic<bool> failed = false;
    std::exception_ptr failure;
  } job{body, invoke};
  const auto task = [](void* context, std::int64_t begin, std::int64_t end) {
    Job& shared = *static_cast<Job*>(context);
    try {
      shared.call(shared.body, begin, end);
    } catch (...) {
      if (!shared.failed.exchange(true)) shared.failure = std::current_exception();
    }
  };
  state_.frame.parallel_for(count, std::max<std::int64_t>(grain, 1), task, &job);
  if (job.failure) std::rethrow_exception(job.failure);
}

}  // namespace opweld
