// What CUDA gives a kernel, in plain C++.
#define _GLIBCXX_INCLUDE_NEXT_C_HEADERS  // C's own headers take a tenth of the time
#include <math.h>
#include <string.h>

#define __global__
#define __device__
#define __constant__
#define __shared__ static
#define __launch_bounds__(...)
// Blocks run from the last to the first, with the same shared memory. So that of the first has what the others sent.
#define __cluster_dims__(blocks)
#define __cluster_map_shared_rank(place, rank) (place)
#define __cluster_barrier_arrive_relaxed()
#define __cluster_barrier_arrive()
#define __cluster_barrier_wait __syncthreads
#define __align__(bytes) alignas(bytes)
#define rsqrtf(x) (1 / sqrtf(x))
#define __popcll __builtin_popcountll
#define __int_as_float(x) __builtin_bit_cast(float, (int) (x))
#define __uint_as_float(x) __builtin_bit_cast(float, (unsigned) (x))
#define __float_as_uint(x) __builtin_bit_cast(unsigned, (float) (x))
#define __double_as_longlong(x) __builtin_bit_cast(long long, (double) (x))

extern "C" {
extern struct { unsigned x, y, z; } threadIdx, blockIdx;
void __syncthreads();
void multiply_tiles(int in_word, float *d, unsigned const *a, unsigned const *b);
unsigned half_of_float(float x);
float float_of_half(unsigned bits);
}

template <int in_word> void multiply(float &d0, float &d1, float &d2, float &d3, unsigned a0, unsigned a1, unsigned a2,
                                     unsigned a3, unsigned b0, unsigned b1, float c0, float c1, float c2, float c3) {
    float d[] = {c0, c1, c2, c3};
    unsigned a[] = {a0, a1, a2, a3}, b[] = {b0, b1};
    multiply_tiles(in_word, d, a, b);
    d0 = d[0], d1 = d[1], d2 = d[2], d3 = d[3];
}
#define narrow(word, high, low) word = half_of_float(high) << 16 | half_of_float(low)
#define widen(word, low, high) low = __float_as_uint(float_of_half(word)), high = __float_as_uint(float_of_half(word >> 16))

#define VECTORS(name, T) \
    struct name##1 { T x; }; \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; }; \
    struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };
VECTORS(char, signed char) VECTORS(uchar, unsigned char) VECTORS(short, short) VECTORS(ushort, unsigned short)
VECTORS(int, int) VECTORS(uint, unsigned) VECTORS(long, long) VECTORS(ulong, unsigned long)
VECTORS(longlong, long long) VECTORS(ulonglong, unsigned long long) VECTORS(float, float) VECTORS(double, double)

// No other thread runs between two barriers.
template <class T, class U> T atomicMax(T *place, U value) { T old = *place; *place = old < value ? value : old; return old; }
template <class T, class U> T atomicAdd(T *place, U value) { T old = *place; *place = old + value; return old; }
template <class T, class U> T atomicExch(T *place, U value) { T old = *place; *place = value; return old; }
template <class T, class U> T atomicCAS(T *place, U expected, U value) {
    return *place == (T) expected ? atomicExch(place, value) : *place;
}

// As the driver does, take each argument from where the table points, with the size that the kernel declares.
template <int... k> struct Numbers {};
template <class... T, int... k> void call(void (*kernel)(T...), void **table, Numbers<k...>) {
    kernel(*(T *) table[k]...);
}
template <class... T> void call(void (*kernel)(T...), void **table) {
    call(kernel, table, Numbers<__integer_pack(sizeof...(T))...>());
}
template <class... T> int count_arguments(void (*)(T...)) { return sizeof...(T); }
#define EXPORT(name) \
    extern "C" void run_##name(void **table) { call(name, table); } \
    extern "C" int count_##name() { return count_arguments(name); }
