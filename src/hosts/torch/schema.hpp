// An operator as PyTorch's dispatcher knows it.
#pragma once

#include "operator/schema.hpp"

namespace opweld::torch {

/// Its name in its namespace: `circ_pad` for the newest version, and `circ_pad_v1` for an earlier.
std::string name_of(const Schema& schema, bool is_newest);

/// As `circ_pad(Tensor x, int[] pads) -> Tensor`. An in-place output is not returned.
std::string schema_text(const Schema& schema, bool is_newest);

/// Whether its default cannot be written there, so that None stands for it.
bool defaults_to_none(const NamedAttribute& attribute);

/// Whether it has a list or a string, which PyTorch 2.9 cannot give to a kernel in C.
bool has_sequences(const Schema& schema);

}  // namespace opweld::torch
