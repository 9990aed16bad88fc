// Operators with gradients, in the forms that only C++ can declare.
#include <cmath>
#include <opweld/declaration.hpp>

using namespace opweld;

namespace {

// y = scale * x[index] + bias, and energy = the sum of x * x.
void declare_pick(PackBuilder& pack) {
  pack.op("pick")
      .input("x", {f32, f64})
      .input("index", {i32, i64})
      .optional_input("bias", {f32, f64})
      .attr<double>("scale", 3)
      .attr<Bytes>("tag", {})
      .output("y")
      .output("energy")
      .shapes([](Signature& s) {
        s.output("y", s.input("x").dtype(), s.input("index").shape());
        s.output("energy", s.input("x").dtype(), {});
      })
      .cpu([](const Call& call) {
        const View& x = call.input("x");
        for (std::int64_t i = 0; i < call.output("y").size(); ++i) {
          const double picked = x.get(std::llround(call.input("index").get(i)));
          const double bias = call.count("bias") > 0 ? call.input("bias").get(i) : 0;
          call.output("y").set(i, call.attr<double>("scale") * picked + bias);
        }
        double energy = 0;
        for (std::int64_t i = 0; i < x.size(); ++i) energy += x.get(i) * x.get(i);
        call.output("energy").set(0, energy);
      })
      .gradient("pick_grad", 2);

  // Its inputs are in another order, and its default is not the one that counts.
  pack.op("pick_grad")
      .version(2)
      .input("grad_y")
      .input("index")
      .input("x")
      .optional_input("grad_energy")
      .attr<Bytes>("tag")
      .attr<double>("scale", 100)
      .output_like("grad_bias", "grad_y")
      .output_like("grad_x", "x")
      .cpu([](const Call& call) {
        const View& grad_x = call.output("grad_x");
        const double energy = call.count("grad_energy") > 0 ? call.input("grad_energy").get(0) : 0;
        for (std::int64_t i = 0; i < grad_x.size(); ++i)
          grad_x.set(i, 2 * energy * call.input("x").get(i));
        for (std::int64_t i = 0; i < call.input("grad_y").size(); ++i) {
          const std::int64_t at = std::llround(call.input("index").get(i));
          const double given = call.input("grad_y").get(i);
          grad_x.set(at, grad_x.get(at) + call.attr<double>("scale") * given);
          call.output("grad_bias").set(i, given);
        }
      });
}

// y = x repeated to `length`, times the first element of each of `factors`.
void declare_repeat(PackBuilder& pack) {
  const auto product = [](const Call& call) {
    double all = 1;
    for (std::size_t i = 0; i < call.count("factors"); ++i) all *= call.input("factors", i).get(0);
    return all;
  };
  pack.op("repeat")
      .input("x", {f32, f64})
      .shape_input("length")
      .variadic_input("factors", {f32, f64})
      .output("y")
      .shapes([](Signature& s) { s.output("y", s.input("x").dtype(), s.input("length").values()); })
      .cpu([=](const Call& call) {
        const View& x = call.input("x");
        for (std::int64_t i = 0; i < call.output("y").size(); ++i)
          call.output("y").set(i, x.get(i % x.size()) * product(call));
      })
      .gradient("repeat_grad");

  pack.op("repeat_grad")
      .input("x")
      .input("grad_y")
      .shape_input("length")
      .variadic_input("factors")
      .output_like("grad_x", "x")
      .shapes([](Signature& s) {
        s.require(s.input("grad_y").shape() == s.input("length").values(), "it is another length");
      })
      .cpu([=](const Call& call) {
        const View& grad_x = call.output("grad_x");
        for (std::int64_t i = 0; i < grad_x.size(); ++i) {
          double sum = 0;
          for (std::int64_t j = i; j < call.input("grad_y").size(); j += grad_x.size())
            sum += call.input("grad_y").get(j);
          grad_x.set(i, sum * product(call));
        }
      });
}

// In place, and flat, from two rows.
void declare_exp(PackBuilder& pack) {
  pack.op("exp_")
      .input("x", {f32, f64})
      .output_in_place("y", "x")
      .shapes([](Signature& s) { s.output("y", s.input("x").dtype(), {s.input("x").size()}); })
      .cpu([](const Call& call) {
        const View& y = call.output("y");
        for (std::int64_t i = 0; i < y.size(); ++i) y.set(i, std::exp(y.get(i)));
      })
      .gradient("exp_grad");

  pack.op("exp_grad")
      .input("y")
      .input("grad_y")
      .output("grad_x")
      .shapes([](Signature& s) {
        s.require(s.input("y").rank() == 1 && s.input("grad_y").rank() == 1, "they must be flat");
        s.output("grad_x", s.input("y").dtype(), {2, s.input("y").size() / 2});
      })
      .cpu([](const Call& call) {
        const View& grad_x = call.output("grad_x");
        for (std::int64_t i = 0; i < grad_x.size(); ++i)
          grad_x.set(i, call.input("y").get(i) * call.input("grad_y").get(i));
      });
}

}  // namespace

OPWELD_PACK(smooth, pack) {
  declare_pick(pack);
  declare_repeat(pack);
  declare_exp(pack);
}
