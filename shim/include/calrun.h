/* What a program can ask of calrun. It needs no library, and the program runs without calrun too. */
#ifndef CALRUN_H
#define CALRUN_H

#include <dlfcn.h>
#include <string.h> /* NOLINT(modernize-deprecated-headers): this is C too */

#define CAL_SUCCESS 0
/* The program is not running through calrun, so the call has done nothing. */
#define CAL_NOT_ACTIVE 1
/* Nothing has changed, and a line on stderr says why. */
#define CAL_INVALID_OPTIONS (-1)

/* Changes this process's runtime options, from a JSON object such as {"target.syncMethod": "polling"}. Keys that it
 * lacks keep their values. Waits and callbacks that begin later follow them. CAL_RUNTIME_OPTIONS overrides this call,
 * and this call overrides --options. */
static inline int cal_set_runtime_options(const char* json) {
  /* NOLINTBEGIN: C */
  int (*set)(const char*);
  void* program = dlopen(NULL, RTLD_LAZY);
  void* found = program ? dlsym(program, "calrun_set_runtime_options") : NULL;
  if (program) dlclose(program);
  if (!found) return CAL_NOT_ACTIVE;
  memcpy(&set, &found, sizeof set);
  return set(json);
  /* NOLINTEND */
}

#endif
