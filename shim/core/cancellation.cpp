// A thread that is cancelled unwinds from a cancellation point, which would leave a command half sent, or abort in a
// destructor. The linker sends the shim's calls of those functions here, so the program's next own one takes effect.

#include <pthread.h>

#include <cstdint>

#include "generated/cancellation_points.h"

namespace calrun::shim {
namespace {

// None of them has more parameters, or any that is not a word.
using Word = intptr_t;
using Function = Word(Word, Word, Word, Word, Word, Word);

Word call_uncancelled(Function function, Word a, Word b, Word c, Word d, Word e, Word f) {
  int before = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before);
  const Word result = function(a, b, c, d, e, f);
  pthread_setcancelstate(before, nullptr);
  return result;
}

}  // namespace

#define CALRUN_WRAP(name)                                                         \
  extern "C" Function __real_##name;                                              \
  extern "C" Word __wrap_##name(Word a, Word b, Word c, Word d, Word e, Word f) { \
    return call_uncancelled(__real_##name, a, b, c, d, e, f);                     \
  }
CALRUN_FOR_EACH_CANCELLATION_POINT(CALRUN_WRAP)
#undef CALRUN_WRAP

}  // namespace calrun::shim
