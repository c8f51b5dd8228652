// How the runtime reports a call that it cannot serve.
#pragma once

#include "base.h"

#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>

namespace opforge OPFORGE_HIDDEN {

// The binding puts the op's name in front of the message.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

[[noreturn, gnu::cold, gnu::noinline]] inline void fail(std::initializer_list<std::string_view> pieces) {
  std::string message;
  for (const std::string_view piece : pieces) message += piece;
  throw Error(message);
}

}  // namespace opforge
