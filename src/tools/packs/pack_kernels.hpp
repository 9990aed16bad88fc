// Finding out which kernels a pack's declarations can launch.
#pragma once

#include "bundle/producer/produce.hpp"
#include "operator/resolved.hpp"
#include "opweld/pack.hpp"

namespace opweld {

class PackKernels {
 public:
  /// Resolves every operator for each architecture and each combination of types: on its examples,
  /// on those with every extent unknown, and on inputs of one shape of each rank.
  PackKernels(const Pack& pack, const std::vector<int>& architectures);

  /// As a BundleRecipe takes them.
  std::map<int, std::map<WantedKernel, std::string>> wanted() const;

  /// Throws if a launch's arguments do not fit the parameters of its compiled kernel.
  void check_arguments(const Bundle& bundle) const;

 private:
  struct Use {
    std::string user;
    int architecture;
    Launch launch;
    std::vector<Operand> operands;
  };

  void add_operator(const Definition& definition);
  void add_uses(const Definition& definition, Request request);

  std::vector<int> architectures_;
  std::vector<Use> uses_;
};

}  // namespace opweld
