// The library that the bindings load. It also runs a grid, and checks each access that a kernel makes.
#undef _FORTIFY_SOURCE  // which forbids a jump to another stack
#include <setjmp.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

struct Index { unsigned x, y, z; };
enum { NOT_FOUND = 500, ILLEGAL_ADDRESS = 700, MISALIGNED_ADDRESS = 716, STACK_BYTES = 1 << 18 };

extern "C" {
void *(*function_named)(char const *);
uintptr_t arena, arena_bytes;
unsigned char *owners;  // for each byte of the arena, 1 + the device that may touch it, or 0
Index threadIdx, blockIdx;

int cuGetProcAddress_v2(char const *name, void **function, int, uint64_t, int *status) {
    *function = strcmp(name, "cuGetProcAddress") ? function_named(name) : (void *) cuGetProcAddress_v2;
    if (status) *status = !*function;
    return *function ? 0 : NOT_FOUND;
}
}

static struct Fibre { jmp_buf place; char *stack; bool is_done; } fibres[1024], *running;
static jmp_buf scheduler;
static void (*kernel)(void **);
static void **arguments;
static int fault, owner;

extern "C" void __syncthreads() {
    if (!_setjmp(running->place)) _longjmp(scheduler, 1);
}

static void serve() {
    for (;;) {
        kernel(arguments);
        running->is_done = true;
        __syncthreads();
    }
}

static void resume(Fibre *fibre) {
    static ucontext_t start;
    running = fibre;
    if (_setjmp(scheduler)) return;
    if (fibre->stack) _longjmp(fibre->place, 1);
    getcontext(&start);
    start.uc_stack = {fibre->stack = (char *) malloc(STACK_BYTES), 0, STACK_BYTES};
    makecontext(&start, serve, 0);
    setcontext(&start);
}

// Each thread runs alone up to its next barrier. The order changes, so that a missing barrier gives a wrong result.
static void run_block(Index block, bool is_reversed) {
    unsigned count = block.x * block.y * block.z;
    for (unsigned k = 0; k < count; k++) fibres[k].is_done = false;
    for (unsigned left = count; left; is_reversed = !is_reversed)
        for (unsigned turn = 0; turn < count; turn++) {
            unsigned k = is_reversed ? count - 1 - turn : turn;
            if (fibres[k].is_done) continue;
            threadIdx = {k % block.x, k / block.x % block.y, k / block.x / block.y};
            resume(&fibres[k]);
            left -= fibres[k].is_done;
        }
}

extern "C" int run_grid(void (*function)(void **), void **values, unsigned const *sizes, int device) {
    kernel = function, arguments = values, owner = device + 1, fault = 0;
    for (unsigned z = 0; z < sizes[2]; z++)
        for (unsigned y = 0; y < sizes[1]; y++)
            for (unsigned x = sizes[0]; x--;) {
                blockIdx = {x, y, z};
                run_block({sizes[3], sizes[4], sizes[5]}, x % 2);
            }
    return fault;
}

// Tensor cores, as coarse as they may be. A sum's terms are cut off at the last place of the largest, and subnormals
// count as 0. Each warp of the block has to come here equally often.
extern "C" { int tensor_flaw; }  // for the tests: 1 swaps two registers of A, and 2 keeps only 22 bits of a sum

extern "C" unsigned half_of_float(float x) { return __builtin_bit_cast(uint16_t, (_Float16) x); }
extern "C" float float_of_half(unsigned bits) { return __builtin_bit_cast(_Float16, (uint16_t) bits); }

static double power_below(double x) { return __builtin_bit_cast(double, __builtin_bit_cast(uint64_t, x) & 0x7ffull << 52); }
static double flushed(double x) { return __builtin_fabs(x) < 0x1p-126 ? 0 : x; }
static double of_tf32(unsigned bits) { return flushed(__builtin_bit_cast(float, bits & 0xffffe000u)); }
static double cut_off(double x, double place) { return place ? (int64_t) (x / place) * place : 0; }

static double of_half(unsigned bits) { return bits & 0x7c00 ? float_of_half(bits) : 0; }

extern "C" void multiply_tiles(int in_word, float *d, unsigned const *given, unsigned const *b) {
    static struct { double a[16][16], b[8][16]; } tiles[2][32];  // by row and term
    static bool sides[1024];
    unsigned low = threadIdx.x % 4, high = threadIdx.x % 32 / 4;
    unsigned a[] = {given[0], given[tensor_flaw == 1 ? 2 : 1], given[tensor_flaw == 1 ? 1 : 2], given[3]};
    auto &tile = tiles[sides[threadIdx.x] ^= 1][threadIdx.x / 32];
    for (int h = 0; h < in_word; h++) {
        auto factor = [&](unsigned word) { return in_word == 1 ? of_tf32(word) : of_half(word >> 16 * h); };
        for (int v = 0; v < 4; v++) tile.a[high + 8 * (v % 2)][in_word * (low + 4 * (v / 2)) + h] = factor(a[v]);
        for (int v = 0; v < 2; v++) tile.b[high][in_word * (low + 4 * v) + h] = factor(b[v]);
    }
    __syncthreads();
    for (int v = 0; v < 4; v++) {
        unsigned m = high + 8 * (v / 2), n = 2 * low + v % 2;
        double terms[17] = {flushed(d[v])}, largest = 0, plain = 0, sum = 0, last = tensor_flaw == 2 ? 0x1p-21 : 0x1p-23;
        for (int k = 0; k < 8 * in_word; k++) terms[k + 1] = flushed(tile.a[m][k] * tile.b[n][k]);
        for (double term : terms) plain += term, largest = power_below(term) > largest ? power_below(term) : largest;
        if (largest > 0x1p127) {
            d[v] = plain;
            continue;
        }
        for (double term : terms) sum += cut_off(term, largest * last);
        d[v] = flushed(cut_off(sum, power_below(sum) * last));
    }
}

// What g++'s sanitizers call.
extern "C" void __ubsan_handle_type_mismatch_v1(void *, void *) { fault = MISALIGNED_ADDRESS; }
extern "C" void __ubsan_handle_out_of_bounds(void *, void *) { fault = ILLEGAL_ADDRESS; }

extern "C" void __asan_loadN_noabort(uintptr_t address, size_t size) {
    for (uintptr_t place = address - arena; size-- && place < arena_bytes; place++)
        if (owners[place] != owner) fault = ILLEGAL_ADDRESS;
}

#define CHECK(name, size) extern "C" void name(uintptr_t address) { __asan_loadN_noabort(address, size); }
#define CHECKS(size) CHECK(__asan_load##size##_noabort, size) CHECK(__asan_store##size##_noabort, size)
CHECKS(1) CHECKS(2) CHECKS(4) CHECKS(8) CHECKS(16)
extern "C" void __asan_storeN_noabort(uintptr_t address, size_t size) { __asan_loadN_noabort(address, size); }
extern "C" void __asan_before_dynamic_init(char const *) {}
extern "C" void __asan_after_dynamic_init() {}
