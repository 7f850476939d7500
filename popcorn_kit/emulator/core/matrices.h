// Tensor-core operations: mma, wmma and wgmma.
//
// PTX leaves the order and precision of their sums to the machine, so the low bits of a
// floating-point result can differ from a GPU's.
#pragma once
#include "numbers.h"

namespace emu {

struct s4;
struct u4;

// How a matrix holds a T: in how many bits, and as what number.
template <class T>
struct Element {
  static constexpr u32 BITS = 8 * sizeof(T);
  static EMU_INLINE auto value(u64 raw) {
    if constexpr (__is_same(T, tf32)) return as<f32>(u32(raw) >> T::PADDING << T::PADDING);
    else if constexpr (__is_class(T)) return as<T>(raw).value();
    else if constexpr (BITS == 8) return s32(as<T>(raw));
    else return as<T>(raw);
  }
  template <class Number>
  static EMU_INLINE u64 raw(Number x) {
    if constexpr (__is_same(T, s32)) return u32(x);
    else return bits<u64>(result<T>(x));
  }
};

template <>
struct Element<s4> {
  static constexpr u32 BITS = 4;
  static EMU_INLINE s32 value(u64 raw) { return s32(u32(raw) << 28) >> 28; }
};

template <>
struct Element<u4> {
  static constexpr u32 BITS = 4;
  static EMU_INLINE s32 value(u64 raw) { return raw & 15; }
};

// A matrix spread over a warp's registers. B is held transposed, so that its rows are along N.
//
// It consists of tiles of 8 rows, which go down the matrix and then across. In a tile, four
// lanes share a row, and each has RUN neighbouring elements.
template <class T, u32 ROWS, u32 COLUMNS, bool IS_ACCUMULATOR = false>
struct Fragment {
  using Number = decltype(Element<T>::value(0));
  static constexpr u32 BITS = Element<T>::BITS, PACKED = BITS < 32 ? 32 / BITS : 1;
  static constexpr u32 RUN = IS_ACCUMULATOR ? 2 : PACKED, COUNT = ROWS * COLUMNS / LANES;
  using Register = typename Unsigned<BITS == 64 ? 8 : 4>::Type;
  Warp& w;
  const u32* at;

  Register* lanes(u32 index) const { return reinterpret_cast<Register*>(w.registers + at[index]); }

  // Calls `visit(lane, row, column)` for the lanes' element number `index`.
  template <class Visit>
  static EMU_INLINE void each_place(u32 index, Visit visit) {
    const u32 tile = index / RUN, row = tile % (ROWS / 8) * 8;
    const u32 column = tile / (ROWS / 8) * 4 * RUN + index % RUN;
    for (u32 lane = 0; lane < LANES; lane++) visit(lane, row + lane / 4, column + lane % 4 * RUN);
  }

  template <class Put>
  EMU_INLINE void unpack(Put put) const {
    for (u32 index = 0; index < COUNT; index++) {
      const Register* held = lanes(index / PACKED);
      Number values[LANES];
      for (u32 lane = 0; lane < LANES; lane++)
        values[lane] = Element<T>::value(held[lane] >> index % PACKED * BITS);
      each_place(index, [&](u32 lane, u32 row, u32 column) { put(row, column, values[lane]); });
    }
  }

  template <class GetRaw>
  EMU_INLINE void pack(GetRaw get) const {
    for (u32 index = 0; index < COUNT; index++) {
      Register* held = lanes(index / PACKED);
      const u32 shift = index % PACKED * BITS;
      each_place(index, [&](u32 lane, u32 row, u32 column) {
        held[lane] = (shift ? held[lane] : 0) | Register(get(row, column)) << shift;
      });
    }
  }
};

// D = A × B + C for one warp.
template <u32 M, u32 N, u32 K, class Number>
struct Product {
  Number a[M][K], b[K][N], c[M][N];

  template <class A>
  void take_a(Warp& w, const u32* at) {
    Fragment<A, M, K>{w, at}.unpack([&](u32 m, u32 k, Number x) { a[m][k] = x; });
  }
  template <class B>
  void take_b(Warp& w, const u32* at) {
    Fragment<B, N, K>{w, at}.unpack([&](u32 n, u32 k, Number x) { b[k][n] = x; });
  }
  template <class C>
  void take_c(Warp& w, const u32* at) {
    Fragment<C, M, N, true>{w, at}.unpack([&](u32 m, u32 n, Number x) { c[m][n] = x; });
  }

  // Products of fp16 into fp32, as worker/emulation/tensor_cores.py describes.
  void add_truncating(f32 sign) {
    const auto unit = [](f32 x, f32 least) {
      const f32 power = as<f32>(bits<u32>(x) & 0x7f800000);
      return x != 0 && power < least ? least : power;
    };
    f32 b_units[K][N];
    for (u32 k = 0; k < K; k++)
      for (u32 n = 0; n < N; n++) b_units[k][n] = unit(b[k][n], 0x1p-14f);
    for (u32 m = 0; m < M; m++) {
      f32 scales[N];
      s64 sums[N];
      for (u32 n = 0; n < N; n++) scales[n] = unit(c[m][n], 0) + 0x1p-100f;
      for (u32 k = 0; k < K; k++) {
        const f32 a_unit = unit(a[m][k], 0x1p-14f);
        for (u32 n = 0; n < N; n++)
          scales[n] = a_unit * b_units[k][n] > scales[n] ? a_unit * b_units[k][n] : scales[n];
      }
      for (u32 n = 0; n < N; n++) sums[n] = s32(c[m][n] * (scales[n] = 0x1p25f / scales[n]));
      for (u32 k = 0; k < K; k++)
        for (u32 n = 0; n < N; n++) sums[n] += s32(sign * a[m][k] * b[k][n] * scales[n]);
      for (u32 n = 0; n < N; n++)
        c[m][n] = f32(as<f64>(bits<u64>(f64(sums[n])) >> 29 << 29)) / scales[n];
    }
  }

  bool is_finite() const {
    const f32* all = reinterpret_cast<const f32*>(this);
    u32 infinite = 0;
    for (u32 i = 0; i < sizeof *this / sizeof(f32); i++) infinite |= !(all[i] - all[i] == 0);
    return !infinite;
  }

  template <class D, class A>
  void give(Warp& w, const u32* at, bool saturates, Number sign = 1) {
    bool is_done = false;
    if constexpr (__is_same(A, f16) && __is_same(D, f32))
      if ((is_done = is_finite())) add_truncating(sign);
    for (u32 m = 0; m < M && !is_done; m++) {
      if constexpr (__is_same(Number, f64)) {
        for (u32 k = 0; k < K; k++)
          for (u32 n = 0; n < N; n++) c[m][n] = fused(a[m][k], b[k][n], c[m][n]);
        continue;
      }
      Number sums[N] = {};
      for (u32 k = 0; k < K; k++)
        for (u32 n = 0; n < N; n++) sums[n] += a[m][k] * b[k][n];
      for (u32 n = 0; n < N; n++)
        c[m][n] = saturates ? clamped<s32>(s64(c[m][n]) + s64(sums[n])) : c[m][n] + sign * sums[n];
    }
    Fragment<D, M, N, true>{w, at}.pack([&](u32 m, u32 n) { return Element<D>::raw(c[m][n]); });
  }
};

// wgmma's operand in shared memory: calls `put(row, k, value)` for rows from `first` on.
template <class T, u32 ROWS, u32 K, class Put>
void read_described(Warp& w, u64 descriptor, u32 first, bool is_transposed, Put put) {
  constexpr u32 SIZE = Element<T>::BITS / 8, CHUNK = 16 / SIZE, SPANS[] = {16, 128, 64, 32};
  const auto field = [&](u32 shift) { return u32(descriptor >> shift & 0x3fff) << 4; };
  const u32 start = field(0), leading = field(16), stride = field(32);
  const u32 span = SPANS[descriptor >> 62], chunks = span / 16;
  if (descriptor >> 49 & 7) unsupported(w, 0, "a wgmma descriptor with a base offset");
  for (u32 outer = 0; outer < (is_transposed ? K : ROWS); outer++)
    for (u32 inner = 0; inner < (is_transposed ? ROWS : K); inner += CHUNK) {
      const u32 line = is_transposed ? outer : first + outer;
      const u32 chunk = (is_transposed ? first + inner : inner) / CHUNK;
      // Without a swizzle, the two offsets of a transposed operand change roles.
      const bool is_swapped = is_transposed && span == 16;
      const u32 address = start + line % 8 * span + line / 8 * (is_swapped ? leading : stride) +
                          chunk % chunks * 16 + chunk / chunks * (is_swapped ? stride : leading);
      const char* bytes = read_matrix_row(w, swizzled(address, span));
      for (u32 i = 0; i < CHUNK; i++) {
        u32 raw = 0;
        memcpy(&raw, bytes + i * SIZE, SIZE);
        put(is_transposed ? inner + i : outer, is_transposed ? outer : inner + i,
            Element<T>::value(raw));
      }
    }
}

// wmma.load and wmma.store. `is_along_rows` says whether a row of the fragment is contiguous.
template <class Held, bool STORES>
void move_fragment(Held held, Space space, const u64* starts, const u32* strides,
                   bool is_along_rows, u32 register_count) {
  constexpr u32 SIZE = Held::BITS / 8;
  for (u32 index = 0; index < Held::COUNT; index++) {
    u64 addresses[LANES];
    char values[LANES][SIZE];
    Held::each_place(index, [&](u32 lane, u32 row, u32 column) {
      const u64 major = is_along_rows ? row : column, minor = is_along_rows ? column : row;
      addresses[lane] = starts[lane] + (major * strides[lane] + minor) * SIZE;
    });
    auto* lanes = reinterpret_cast<char(*)[sizeof(typename Held::Register)]>(
        held.lanes(index / Held::PACKED));
    const u32 offset = index % Held::PACKED * SIZE;
    if (STORES) {
      for (u32 lane = 0; lane < LANES; lane++) memcpy(values[lane], lanes[lane] + offset, SIZE);
      store(held.w, ALL, {space, WRITE, SIZE}, addresses, values);
    } else {
      load(held.w, ALL, {space, READ, SIZE}, addresses, values);
      for (u32 lane = 0; lane < LANES; lane++) memcpy(lanes[lane] + offset, values[lane], SIZE);
    }
  }
  // Fragments of halves have more registers than they need, which hold copies.
  constexpr u32 USED = Held::COUNT / Held::PACKED;
  for (u32 index = USED; !STORES && index < register_count; index++)
    memcpy(held.lanes(index), held.lanes(index % USED), LANES * sizeof(typename Held::Register));
}

}  // namespace emu
