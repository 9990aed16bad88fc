// What `bench --profile` and `--trace` show of the steps' times.
#pragma once

#include "cli/command.hpp"
#include "engine/profile.hpp"

namespace opweld::cli {

/// Adds each step and the totals by operator. It measures the device's peaks.
void add_profile(const Engine& engine, const std::vector<TimedStep>& steps, Report& report);

/// Chrome's trace events, with the steps laid end to end.
Json trace_of(const std::vector<TimedStep>& steps, Device device);

}  // namespace opweld::cli
