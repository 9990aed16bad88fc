// What TensorRT says, for the files that see its headers.
#pragma once

#include <mutex>
#include <utility>

#include "core/text.hpp"
#include "hosts/tensorrt/types.hpp"

namespace opweld::tensorrt {

/// It keeps errors for the call that then fails. TensorRT takes one logger for the whole process.
class Logger final : public trt::ILogger {
 public:
  static Logger& get() {
    static Logger& logger = *new Logger;
    return logger;
  }

  void log(Severity severity, const char* message) noexcept override {
    if (severity == Severity::kWARNING) warn(formatted("TensorRT: {}", message));
    const std::lock_guard lock(mutex_);
    if (severity <= Severity::kERROR && errors_.size() < 8) errors_.emplace_back(message);
  }

  void require(bool has_worked, std::string_view action, std::string_view subject) {
    if (has_worked) return;
    const std::lock_guard lock(mutex_);
    fail("TensorRT could not {}{}: {}", action, subject, join(std::exchange(errors_, {}), "; "));
  }

 private:
  std::mutex mutex_;
  std::vector<std::string> errors_;
};

inline void require(bool has_worked, std::string_view action, std::string_view subject = "") {
  Logger::get().require(has_worked, action, subject);
}

}  // namespace opweld::tensorrt
