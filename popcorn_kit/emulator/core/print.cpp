// A kernel's printf.
#include <stdio.h>

#include "cluster.h"

namespace emu {

static std::vector<char> read_string(Warp& w, u32 lane, u64 address) {
  std::vector<char> text;
  do text.push_back(*locate_bytes(w, lane, GENERIC, address++, 1));
  while (text.back());
  return text;
}

// `arguments` has the values one after another, each aligned to its size.
int print(Warp& w, u32 lane, u64 format, u64 arguments) {
  const std::vector<char> text = read_string(w, lane, format);
  int count = 0;
  const auto next = [&](u32 size) {
    u64 value = 0;
    arguments += -arguments % size;
    memcpy(&value, locate_bytes(w, lane, GENERIC, arguments, size), size);
    arguments += size, count++;
    return value;
  };
  std::vector<char> line;
  for (const char* at = text.data(); *at;) {
    char formatted[1024] = {*at}, specifier[32] = {};
    size_t length = *at == '%' ? 2 + strspn(at + 1, "+- #.0123456789hlz") : 1;
    if (length > 1 && length < sizeof specifier && at[length - 1]) {
      memcpy(specifier, at, length);
      const char kind = at[length - 1];
      if (strchr("aAeEfFgG", kind)) {
        const u64 bits = next(8);
        snprintf(formatted, sizeof formatted, specifier, read<f64>(&bits));
      } else if (kind == 's') {
        snprintf(formatted, sizeof formatted, specifier, read_string(w, lane, next(8)).data());
      } else if (strchr("cdiouxXp", kind)) {
        snprintf(formatted, sizeof formatted, specifier, next(strpbrk(specifier, "lzp") ? 8 : 4));
      }
    } else {
      length = 1;
    }
    line.insert(line.end(), formatted, formatted + strlen(formatted));
    at += length;
  }
  if (!state(w).cluster->launch.is_quiet) fwrite(line.data(), 1, line.size(), stdout);
  return count;
}

}  // namespace emu
