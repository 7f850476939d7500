// The way from an extension's calls of the CUDA runtime to Python. See cuda/linking.py.
#include "warp.h"

namespace emu {

// Gets a call's arguments, and leaves its result in the first two of them.
using HostCall = void (*)(const char* name, u64* words);
static HostCall host_call;

extern "C" void emu_set_host_call(HostCall call) { host_call = call; }

extern "C" void emu_call(const char* name, u64* words) {
  if (host_call)
    host_call(name, words);
  else  // an extension's destructors can run after Python has gone
    words[0] = 0;
}

}  // namespace emu
