#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <fenv.h>
#undef linux
#undef unix
#define ARGRED_INLINE static inline __attribute__((always_inline, unused))
#if defined(__clang__)
#define ARGRED_LANES
#else
#define ARGRED_LANES _Pragma("GCC unroll 1")
#endif
#define ARGRED_VECTOR(type, place) (((struct __attribute__((packed, may_alias)) { type lanes; } *) (place))->lanes)
typedef float argred_f32x2 __attribute__((vector_size(8)));
typedef float argred_f32x4 __attribute__((vector_size(16)));
typedef float argred_f32x8 __attribute__((vector_size(32)));
typedef int32_t argred_i32x2 __attribute__((vector_size(8)));
typedef int32_t argred_i32x4 __attribute__((vector_size(16)));
typedef int32_t argred_i32x8 __attribute__((vector_size(32)));
ARGRED_INLINE argred_f32x8 argred_all_f32x8(float a) { return (argred_f32x8) {a, a, a, a, a, a, a, a}; }
ARGRED_INLINE argred_i32x2 argred_all_i32x2(int32_t a) { return (argred_i32x2) {a, a}; }
ARGRED_INLINE argred_i32x4 argred_all_i32x4(int32_t a) { return (argred_i32x4) {a, a, a, a}; }
ARGRED_INLINE argred_i32x8 argred_all_i32x8(int32_t a) { return (argred_i32x8) {a, a, a, a, a, a, a, a}; }
#if defined(__GLIBC__) && defined(__x86_64__) && defined(__AVX2__) && !defined(__clang__)
ARGRED_INLINE argred_f32x8 argred_expf_f32x8(argred_f32x8 a) { extern argred_f32x8 _ZGVdN8v_expf(argred_f32x8) __attribute__((const)); return _ZGVdN8v_expf(a); }
#else
ARGRED_INLINE argred_f32x8 argred_expf_f32x8(argred_f32x8 a) { argred_f32x8 r; ARGRED_LANES for (int k = 0; k < 8; ++k) r[k] = expf(a[k]); return r; }
#endif
#if defined(__clang__) || __GNUC__ >= 12
ARGRED_INLINE argred_f32x2 argred_f32x2_of_x4_from_0(argred_f32x4 a) { return __builtin_shufflevector(a, a, 0, 1); }
#else
ARGRED_INLINE argred_f32x2 argred_f32x2_of_x4_from_0(argred_f32x4 a) { return (argred_f32x2) {a[0], a[1]}; }
#endif
#if defined(__clang__) || __GNUC__ >= 12
ARGRED_INLINE argred_f32x2 argred_f32x2_of_x4_from_2(argred_f32x4 a) { return __builtin_shufflevector(a, a, 2, 3); }
#else
ARGRED_INLINE argred_f32x2 argred_f32x2_of_x4_from_2(argred_f32x4 a) { return (argred_f32x2) {a[2], a[3]}; }
#endif
#if defined(__clang__) || __GNUC__ >= 12
ARGRED_INLINE argred_f32x4 argred_f32x4_of_x8_from_0(argred_f32x8 a) { return __builtin_shufflevector(a, a, 0, 1, 2, 3); }
#else
ARGRED_INLINE argred_f32x4 argred_f32x4_of_x8_from_0(argred_f32x8 a) { return (argred_f32x4) {a[0], a[1], a[2], a[3]}; }
#endif
#if defined(__clang__) || __GNUC__ >= 12
ARGRED_INLINE argred_f32x4 argred_f32x4_of_x8_from_4(argred_f32x8 a) { return __builtin_shufflevector(a, a, 4, 5, 6, 7); }
#else
ARGRED_INLINE argred_f32x4 argred_f32x4_of_x8_from_4(argred_f32x8 a) { return (argred_f32x4) {a[4], a[5], a[6], a[7]}; }
#endif
#if defined(__clang__) || __GNUC__ >= 12
ARGRED_INLINE argred_i32x2 argred_i32x2_of_x4_from_0(argred_i32x4 a) { return __builtin_shufflevector(a, a, 0, 1); }
#else
ARGRED_INLINE argred_i32x2 argred_i32x2_of_x4_from_0(argred_i32x4 a) { return (argred_i32x2) {a[0], a[1]}; }
#endif
#if defined(__clang__) || __GNUC__ >= 12
ARGRED_INLINE argred_i32x2 argred_i32x2_of_x4_from_2(argred_i32x4 a) { return __builtin_shufflevector(a, a, 2, 3); }
#else
ARGRED_INLINE argred_i32x2 argred_i32x2_of_x4_from_2(argred_i32x4 a) { return (argred_i32x2) {a[2], a[3]}; }
#endif
#if defined(__clang__) || __GNUC__ >= 12
ARGRED_INLINE argred_i32x4 argred_i32x4_of_x8_from_0(argred_i32x8 a) { return __builtin_shufflevector(a, a, 0, 1, 2, 3); }
#else
ARGRED_INLINE argred_i32x4 argred_i32x4_of_x8_from_0(argred_i32x8 a) { return (argred_i32x4) {a[0], a[1], a[2], a[3]}; }
#endif
#if defined(__clang__) || __GNUC__ >= 12
ARGRED_INLINE argred_i32x4 argred_i32x4_of_x8_from_4(argred_i32x8 a) { return __builtin_shufflevector(a, a, 4, 5, 6, 7); }
#else
ARGRED_INLINE argred_i32x4 argred_i32x4_of_x8_from_4(argred_i32x8 a) { return (argred_i32x4) {a[4], a[5], a[6], a[7]}; }
#endif
#if defined(__clang__)
ARGRED_INLINE argred_i32x8 argred_lesser_i32x8(argred_i32x8 a, argred_i32x8 b) { return (argred_i32x8) (((argred_i32x8) a & (argred_i32x8) (a < b)) ^ ~(~(argred_i32x8) b | (argred_i32x8) (a < b))); }
#else
ARGRED_INLINE argred_i32x8 argred_lesser_i32x8(argred_i32x8 a, argred_i32x8 b) { argred_i32x8 r; ARGRED_LANES for (int k = 0; k < 8; ++k) r[k] = a[k] < b[k] ? a[k] : b[k]; return r; }
#endif
ARGRED_INLINE argred_f32x2 argred_select_f32x2(argred_i32x2 a, argred_f32x2 b, argred_f32x2 c) { return (argred_f32x2) (((argred_i32x2) b & a) ^ ~(~(argred_i32x2) c | a)); }
ARGRED_INLINE argred_f32x4 argred_select_f32x4(argred_i32x4 a, argred_f32x4 b, argred_f32x4 c) { return (argred_f32x4) (((argred_i32x4) b & a) ^ ~(~(argred_i32x4) c | a)); }
ARGRED_INLINE argred_f32x8 argred_select_f32x8(argred_i32x8 a, argred_f32x8 b, argred_f32x8 c) { return (argred_f32x8) (((argred_i32x8) b & a) ^ ~(~(argred_i32x8) c | a)); }
ARGRED_INLINE argred_i32x2 argred_select_i32x2(argred_i32x2 a, argred_i32x2 b, argred_i32x2 c) { return (argred_i32x2) (((argred_i32x2) b & a) ^ ~(~(argred_i32x2) c | a)); }
ARGRED_INLINE argred_i32x4 argred_select_i32x4(argred_i32x4 a, argred_i32x4 b, argred_i32x4 c) { return (argred_i32x4) (((argred_i32x4) b & a) ^ ~(~(argred_i32x4) c | a)); }
ARGRED_INLINE argred_i32x8 argred_select_i32x8(argred_i32x8 a, argred_i32x8 b, argred_i32x8 c) { return (argred_i32x8) (((argred_i32x8) b & a) ^ ~(~(argred_i32x8) c | a)); }
#ifdef _OPENMP
#define ARGRED_PARALLEL _Pragma("omp parallel for schedule(dynamic) if(groups > 1)")
#else
#define ARGRED_PARALLEL
#endif
#ifdef ARGRED_HOOKS
__attribute__((weak)) void (*argred_spread)(void (*stage)(void const *, int64_t), void const *arguments, int64_t groups);
#else
static void argred_spread(void (*stage)(void const *, int64_t), void const *arguments, int64_t groups) { ARGRED_PARALLEL for (int64_t k = 0; k < groups; ++k) stage(arguments, k); }
#endif
#define argred_prefetch(place) (__builtin_prefetch((void const *) (uintptr_t) (place)), 0)
#include <math.h>

static inline __attribute__((always_inline)) void argred_argmax_step_float32_int32(float const best_value, int32_t const best_index, bool const best_found, float const new_value, int32_t const new_index, bool const new_found, float *__restrict__ out_value, int32_t *__restrict__ out_index, bool *__restrict__ out_found);
static inline __attribute__((always_inline)) void argred_argmax_step_float32_int32(float const best_value, int32_t const best_index, bool const best_found, float const new_value, int32_t const new_index, bool const new_found, float *__restrict__ out_value, int32_t *__restrict__ out_index, bool *__restrict__ out_found)
{
  bool wins;

  wins = new_found && (!best_found || ((new_index > best_index) ? best_value == best_value && !(new_value <= best_value) : !(new_value == new_value) || best_value <= new_value));
  out_value[0] = (wins ? new_value : best_value);
  out_index[0] = (wins ? new_index : best_index);
  out_found[0] = wins || best_found;
}

static void argred_stage_softmax(int32_t const argred_group, float const *__restrict__ a, int32_t *__restrict__ ix, float *__restrict__ p, int32_t const m, int32_t const n)
{
  float a_lanes[8];
  float a_lanes_0[8];
  argred_f32x8 a_tile[4];
  argred_f32x8 a_tile_0[2];
  argred_f32x8 a_tile_1[8];
  argred_f32x8 a_tile_2[2];
  int64_t ahead;
  int64_t ahead_0;
  int32_t argmax_index[2];
  float argmax_value[2];
  float best[2];
  int32_t best_index[2];
  int32_t best_index_j[2];
  int32_t best_index_j_all[2];
  argred_i32x8 best_index_j_lanes[4];
  float best_j[2];
  float best_j_all[2];
  argred_f32x8 best_j_lanes[4];
  int64_t first_job;
  argred_f32x4 folded;
  argred_i32x4 folded_0;
  argred_f32x2 folded_1;
  argred_i32x2 folded_2;
  argred_f32x4 folded_3;
  argred_f32x2 folded_4;
  bool found;
  bool found_0;
  int32_t has_room;
  int32_t has_room_0;
  int32_t i;
  int32_t i_left;
  int64_t i_length;
  int32_t i_offset;
  int32_t i_start[2];
  int64_t i_tiles;
  int32_t is_at_end;
  int32_t is_at_end_0;
  int32_t is_cut;
  int32_t is_cut_0;
  int32_t is_whole;
  int32_t is_whole_0;
  int32_t ix_new[2];
  int32_t j;
  int32_t j_0;
  int32_t j_count;
  int32_t j_left;
  int32_t j_steps;
  int64_t job;
  int64_t job_count;
  int64_t job_share;
  int32_t k;
  int32_t k_0;
  int32_t k_count;
  int32_t k_left;
  int32_t k_steps;
  float last;
  float last_0;
  int32_t n_j_rest;
  int32_t n_j_step;
  int32_t n_job_step;
  int32_t n_k_rest;
  int32_t n_k_step;
  float p_new[2];
  float sum_k[2];
  float sum_k_all[2];
  argred_f32x8 sum_k_lanes[8];
  argred_f32x8 term[4];
  argred_i32x8 term_0[2];
  argred_f32x8 term_1[2];
  argred_i32x8 term_2;
  float top[2];
  argred_i32x8 wins[4];
  argred_i32x8 wins_0[2];
  argred_i32x8 wins_1;
  argred_i32x4 wins_2;
  argred_i32x2 wins_3;

  i_length = (int64_t) (((n < 0) ? 0 : n));
  i_tiles = (int64_t) ((uint64_t) (i_length + 1) / 2UL);
  job_share = (int64_t) ((uint64_t) (i_tiles + 31) / 32UL);
  first_job = argred_group * job_share;
  job_count = ((((job_share < i_tiles - first_job) ? job_share : i_tiles - first_job) < 0) ? 0L : ((job_share < i_tiles - first_job) ? job_share : i_tiles - first_job));
  n_job_step = (int32_t) (job_count);
  for (int32_t job_step = 0; job_step < n_job_step; ++job_step)
  {
    job = first_job + job_step;
    i_offset = (int32_t) (job * 2);
    i = i_offset;
    i_left = ((n < 0) ? 0 : n) - i_offset;
    #pragma GCC unroll 2
    for (int32_t i_slot = 0; i_slot <= 1; ++i_slot)
      i_start[i_slot] = i + ((i_slot < i_left) ? i_slot : 0);
    #pragma GCC unroll 2
    for (int32_t i_slot_0 = 0; i_slot_0 <= 1; ++i_slot_0)
    {
      best_j[i_slot_0] = -INFINITY;
      best_index_j[i_slot_0] = ((m > 0) ? 0 : -1);
    }
    #pragma GCC unroll 2
    for (int32_t i_slot_1 = 0; i_slot_1 <= 1; ++i_slot_1)
    {
      #pragma GCC unroll 2
      for (int32_t j_slot = 0; j_slot <= 1; ++j_slot)
      {
        best_j_lanes[j_slot + 2 * i_slot_1] = argred_all_f32x8(-INFINITY);
        best_index_j_lanes[j_slot + 2 * i_slot_1] = ((m > 0) ? argred_all_i32x8(0) : argred_all_i32x8(-1));
      }
    }
    j_count = ((m < 0) ? 0 : m);
    ahead = (int64_t) (j_count);
    j_steps = (int32_t) ((int64_t) ((uint64_t) (ahead) / 16UL));
    n_j_step = j_steps;
    #pragma GCC unroll 1
    for (int32_t j_step = 0; j_step < n_j_step; ++j_step)
    {
      j = j_step * 16;
      #pragma GCC unroll 2
      for (int32_t i_slot_2 = 0; i_slot_2 <= 1; ++i_slot_2)
      {
        #pragma GCC unroll 2
        for (int32_t j_slot_0 = 0; j_slot_0 <= 1; ++j_slot_0)
        {
          (void) argred_prefetch(&(a[m * i_start[i_slot_2] + 1024 + 8 * j_slot_0 + j]));
          a_tile[j_slot_0 + 2 * i_slot_2] = ARGRED_VECTOR(argred_f32x8, &(a[m * i_start[i_slot_2] + 8 * j_slot_0 + j]));
          term[j_slot_0 + 2 * i_slot_2] = a_tile[j_slot_0 + 2 * i_slot_2];
        }
      }
      #pragma GCC unroll 2
      for (int32_t j_slot_1 = 0; j_slot_1 <= 1; ++j_slot_1)
        term_0[j_slot_1] = (argred_all_i32x8(j) + argred_all_i32x8(j_slot_1) * argred_all_i32x8(8) + ((argred_i32x8) {0, 1, 2, 3, 4, 5, 6, 7}));
      #pragma GCC unroll 2
      for (int32_t i_slot_3 = 0; i_slot_3 <= 1; ++i_slot_3)
      {
        #pragma GCC unroll 2
        for (int32_t j_slot_2 = 0; j_slot_2 <= 1; ++j_slot_2)
        {
          wins[j_slot_2 + 2 * i_slot_3] = argred_select_i32x8(((argred_i32x8) (best_j_lanes[j_slot_2 + 2 * i_slot_3] == best_j_lanes[j_slot_2 + 2 * i_slot_3])) & (~((argred_i32x8) (term[j_slot_2 + 2 * i_slot_3] <= best_j_lanes[j_slot_2 + 2 * i_slot_3]))), argred_all_i32x8(1), argred_all_i32x8(0));
          best_j_lanes[j_slot_2 + 2 * i_slot_3] = argred_select_f32x8((argred_i32x8) (wins[j_slot_2 + 2 * i_slot_3] != argred_all_i32x8(0)), term[j_slot_2 + 2 * i_slot_3], best_j_lanes[j_slot_2 + 2 * i_slot_3]);
          best_index_j_lanes[j_slot_2 + 2 * i_slot_3] = argred_select_i32x8((argred_i32x8) (wins[j_slot_2 + 2 * i_slot_3] != argred_all_i32x8(0)), term_0[j_slot_2], best_index_j_lanes[j_slot_2 + 2 * i_slot_3]);
        }
      }
    }
    n_j_rest = (int32_t) ((int64_t) ((uint64_t) (ahead - j_steps * 16 + 7) / 8UL));
    #pragma GCC unroll 1
    for (int32_t j_rest = 0; j_rest < n_j_rest; ++j_rest)
    {
      j_0 = j_steps * 16 + j_rest * 8;
      j_left = j_count - (j_steps * 16 + j_rest * 8);
      #pragma GCC unroll 2
      for (int32_t i_slot_4 = 0; i_slot_4 <= 1; ++i_slot_4)
      {
        (void) argred_prefetch(&(a[m * i_start[i_slot_4] + 1024 + j_0]));
        is_whole = (int32_t) (j_left >= 8);
        if (is_whole > 0)
          a_tile_0[i_slot_4] = ARGRED_VECTOR(argred_f32x8, &(a[m * i_start[i_slot_4] + j_0]));
        is_cut = (int32_t) (!(j_left >= 8));
        if (is_cut > 0)
        {
          has_room = (int32_t) ((int32_t) (i_start[i_slot_4]) * m + j_0 <= (n - 1) * m + m - 8);
          if (has_room > 0)
          {
            last = a[m * i_start[i_slot_4] + j_0 + ((7 < j_left - 1) ? 7 : j_left - 1)];
            a_tile_0[i_slot_4] = ARGRED_VECTOR(argred_f32x8, &(a[m * i_start[i_slot_4] + j_0]));
            a_tile_0[i_slot_4] = argred_select_f32x8((argred_i32x8) (((argred_i32x8) {0, 1, 2, 3, 4, 5, 6, 7}) < argred_all_i32x8(j_left)), a_tile_0[i_slot_4], argred_all_f32x8(last));
          }
          is_at_end = (int32_t) (!((int32_t) (i_start[i_slot_4]) * m + j_0 <= (n - 1) * m + m - 8));
          if (is_at_end > 0)
          {
            #pragma GCC unroll 1
            for (int32_t lane_10 = 0; lane_10 <= 7; ++lane_10)
              a_lanes[lane_10] = a[m * i_start[i_slot_4] + j_0 + ((lane_10 < j_left - 1) ? lane_10 : j_left - 1)];
            a_tile_0[i_slot_4] = ARGRED_VECTOR(argred_f32x8, &(a_lanes[0]));
          }
        }
        term_1[i_slot_4] = a_tile_0[i_slot_4];
      }
      term_2 = (argred_all_i32x8(j_0) + argred_lesser_i32x8(((argred_i32x8) {0, 1, 2, 3, 4, 5, 6, 7}), argred_all_i32x8(j_left) + argred_all_i32x8(-1)));
      #pragma GCC unroll 2
      for (int32_t i_slot_5 = 0; i_slot_5 <= 1; ++i_slot_5)
      {
        wins_0[i_slot_5] = argred_select_i32x8(((argred_i32x8) (best_j_lanes[2 * i_slot_5] == best_j_lanes[2 * i_slot_5])) & (~((argred_i32x8) (term_1[i_slot_5] <= best_j_lanes[2 * i_slot_5]))), argred_all_i32x8(1), argred_all_i32x8(0));
        best_j_lanes[2 * i_slot_5] = argred_select_f32x8((argred_i32x8) (wins_0[i_slot_5] != argred_all_i32x8(0)), term_1[i_slot_5], best_j_lanes[2 * i_slot_5]);
        best_index_j_lanes[2 * i_slot_5] = argred_select_i32x8((argred_i32x8) (wins_0[i_slot_5] != argred_all_i32x8(0)), term_2, best_index_j_lanes[2 * i_slot_5]);
      }
    }
    #pragma GCC unroll 2
    for (int32_t i_slot_6 = 0; i_slot_6 <= 1; ++i_slot_6)
    {
      wins_1 = argred_select_i32x8(argred_select_i32x8((argred_i32x8) (best_index_j_lanes[1 + 2 * i_slot_6] > best_index_j_lanes[2 * i_slot_6]), ((argred_i32x8) (best_j_lanes[2 * i_slot_6] == best_j_lanes[2 * i_slot_6])) & (~((argred_i32x8) (best_j_lanes[1 + 2 * i_slot_6] <= best_j_lanes[2 * i_slot_6]))), (~((argred_i32x8) (best_j_lanes[1 + 2 * i_slot_6] == best_j_lanes[1 + 2 * i_slot_6]))) | ((argred_i32x8) (best_j_lanes[2 * i_slot_6] <= best_j_lanes[1 + 2 * i_slot_6]))), argred_all_i32x8(1), argred_all_i32x8(0));
      best_j_lanes[2 * i_slot_6] = argred_select_f32x8((argred_i32x8) (wins_1 != argred_all_i32x8(0)), best_j_lanes[1 + 2 * i_slot_6], best_j_lanes[2 * i_slot_6]);
      best_index_j_lanes[2 * i_slot_6] = argred_select_i32x8((argred_i32x8) (wins_1 != argred_all_i32x8(0)), best_index_j_lanes[1 + 2 * i_slot_6], best_index_j_lanes[2 * i_slot_6]);
      wins_2 = argred_select_i32x4(argred_select_i32x4((argred_i32x4) (argred_i32x4_of_x8_from_4(best_index_j_lanes[2 * i_slot_6]) > argred_i32x4_of_x8_from_0(best_index_j_lanes[2 * i_slot_6])), ((argred_i32x4) (argred_f32x4_of_x8_from_0(best_j_lanes[2 * i_slot_6]) == argred_f32x4_of_x8_from_0(best_j_lanes[2 * i_slot_6]))) & (~((argred_i32x4) (argred_f32x4_of_x8_from_4(best_j_lanes[2 * i_slot_6]) <= argred_f32x4_of_x8_from_0(best_j_lanes[2 * i_slot_6])))), (~((argred_i32x4) (argred_f32x4_of_x8_from_4(best_j_lanes[2 * i_slot_6]) == argred_f32x4_of_x8_from_4(best_j_lanes[2 * i_slot_6])))) | ((argred_i32x4) (argred_f32x4_of_x8_from_0(best_j_lanes[2 * i_slot_6]) <= argred_f32x4_of_x8_from_4(best_j_lanes[2 * i_slot_6])))), argred_all_i32x4(1), argred_all_i32x4(0));
      folded = argred_select_f32x4((argred_i32x4) (wins_2 != argred_all_i32x4(0)), argred_f32x4_of_x8_from_4(best_j_lanes[2 * i_slot_6]), argred_f32x4_of_x8_from_0(best_j_lanes[2 * i_slot_6]));
      folded_0 = argred_select_i32x4((argred_i32x4) (wins_2 != argred_all_i32x4(0)), argred_i32x4_of_x8_from_4(best_index_j_lanes[2 * i_slot_6]), argred_i32x4_of_x8_from_0(best_index_j_lanes[2 * i_slot_6]));
      wins_3 = argred_select_i32x2(argred_select_i32x2((argred_i32x2) (argred_i32x2_of_x4_from_2(folded_0) > argred_i32x2_of_x4_from_0(folded_0)), ((argred_i32x2) (argred_f32x2_of_x4_from_0(folded) == argred_f32x2_of_x4_from_0(folded))) & (~((argred_i32x2) (argred_f32x2_of_x4_from_2(folded) <= argred_f32x2_of_x4_from_0(folded)))), (~((argred_i32x2) (argred_f32x2_of_x4_from_2(folded) == argred_f32x2_of_x4_from_2(folded)))) | ((argred_i32x2) (argred_f32x2_of_x4_from_0(folded) <= argred_f32x2_of_x4_from_2(folded)))), argred_all_i32x2(1), argred_all_i32x2(0));
      folded_1 = argred_select_f32x2((argred_i32x2) (wins_3 != argred_all_i32x2(0)), argred_f32x2_of_x4_from_2(folded), argred_f32x2_of_x4_from_0(folded));
      folded_2 = argred_select_i32x2((argred_i32x2) (wins_3 != argred_all_i32x2(0)), argred_i32x2_of_x4_from_2(folded_0), argred_i32x2_of_x4_from_0(folded_0));
      best_j_all[i_slot_6] = folded_1[0];
      best_index_j_all[i_slot_6] = folded_2[0];
      found = true;
      argred_argmax_step_float32_int32(best_j_all[i_slot_6], best_index_j_all[i_slot_6], found, folded_1[1], folded_2[1], true, &(best_j_all[i_slot_6]), &(best_index_j_all[i_slot_6]), &(found));
      found_0 = true;
      argred_argmax_step_float32_int32(best_j[i_slot_6], best_index_j[i_slot_6], found_0, best_j_all[i_slot_6], best_index_j_all[i_slot_6], true, &(best_j[i_slot_6]), &(best_index_j[i_slot_6]), &(found_0));
      best[i_slot_6] = best_j[i_slot_6];
      best_index[i_slot_6] = best_index_j[i_slot_6];
      argmax_value[i_slot_6] = best[i_slot_6];
      argmax_index[i_slot_6] = best_index[i_slot_6];
      top[i_slot_6] = argmax_value[i_slot_6];
      ix_new[i_slot_6] = argmax_index[i_slot_6];
    }
    #pragma GCC unroll 2
    for (int32_t i_slot_7 = 0; i_slot_7 <= 1; ++i_slot_7)
    {
      ix[i_start[i_slot_7]] = ix_new[i_slot_7];
      sum_k[i_slot_7] = 0.0f;
    }
    #pragma GCC unroll 2
    for (int32_t i_slot_8 = 0; i_slot_8 <= 1; ++i_slot_8)
    {
      #pragma GCC unroll 4
      for (int32_t k_slot = 0; k_slot <= 3; ++k_slot)
        sum_k_lanes[k_slot + 4 * i_slot_8] = argred_all_f32x8(0.0f);
    }
    k_count = ((m < 0) ? 0 : m);
    ahead_0 = (int64_t) (k_count);
    k_steps = (int32_t) ((int64_t) ((uint64_t) (ahead_0) / 32UL));
    n_k_step = k_steps;
    #pragma GCC unroll 1
    for (int32_t k_step = 0; k_step < n_k_step; ++k_step)
    {
      k = k_step * 32;
      #pragma GCC unroll 2
      for (int32_t i_slot_9 = 0; i_slot_9 <= 1; ++i_slot_9)
      {
        #pragma GCC unroll 4
        for (int32_t k_slot_0 = 0; k_slot_0 <= 3; ++k_slot_0)
        {
          (void) argred_prefetch(&(a[m * i_start[i_slot_9] + 1024 + 8 * k_slot_0 + k]));
          a_tile_1[k_slot_0 + 4 * i_slot_9] = ARGRED_VECTOR(argred_f32x8, &(a[m * i_start[i_slot_9] + 8 * k_slot_0 + k]));
          sum_k_lanes[k_slot_0 + 4 * i_slot_9] = sum_k_lanes[k_slot_0 + 4 * i_slot_9] + argred_expf_f32x8(a_tile_1[k_slot_0 + 4 * i_slot_9] - argred_all_f32x8(top[i_slot_9]));
        }
      }
    }
    n_k_rest = (int32_t) ((int64_t) ((uint64_t) (ahead_0 - k_steps * 32 + 7) / 8UL));
    #pragma GCC unroll 1
    for (int32_t k_rest = 0; k_rest < n_k_rest; ++k_rest)
    {
      k_0 = k_steps * 32 + k_rest * 8;
      k_left = k_count - (k_steps * 32 + k_rest * 8);
      #pragma GCC unroll 2
      for (int32_t i_slot_10 = 0; i_slot_10 <= 1; ++i_slot_10)
      {
        (void) argred_prefetch(&(a[m * i_start[i_slot_10] + 1024 + k_0]));
        is_whole_0 = (int32_t) (k_left >= 8);
        if (is_whole_0 > 0)
          a_tile_2[i_slot_10] = ARGRED_VECTOR(argred_f32x8, &(a[m * i_start[i_slot_10] + k_0]));
        is_cut_0 = (int32_t) (!(k_left >= 8));
        if (is_cut_0 > 0)
        {
          has_room_0 = (int32_t) ((int32_t) (i_start[i_slot_10]) * m + k_0 <= (n - 1) * m + m - 8);
          if (has_room_0 > 0)
          {
            last_0 = a[m * i_start[i_slot_10] + k_0 + ((7 < k_left - 1) ? 7 : k_left - 1)];
            a_tile_2[i_slot_10] = ARGRED_VECTOR(argred_f32x8, &(a[m * i_start[i_slot_10] + k_0]));
            a_tile_2[i_slot_10] = argred_select_f32x8((argred_i32x8) (((argred_i32x8) {0, 1, 2, 3, 4, 5, 6, 7}) < argred_all_i32x8(k_left)), a_tile_2[i_slot_10], argred_all_f32x8(last_0));
          }
          is_at_end_0 = (int32_t) (!((int32_t) (i_start[i_slot_10]) * m + k_0 <= (n - 1) * m + m - 8));
          if (is_at_end_0 > 0)
          {
            #pragma GCC unroll 1
            for (int32_t lane_32 = 0; lane_32 <= 7; ++lane_32)
              a_lanes_0[lane_32] = a[m * i_start[i_slot_10] + k_0 + ((lane_32 < k_left - 1) ? lane_32 : k_left - 1)];
            a_tile_2[i_slot_10] = ARGRED_VECTOR(argred_f32x8, &(a_lanes_0[0]));
          }
        }
        sum_k_lanes[4 * i_slot_10] = argred_select_f32x8((argred_i32x8) ((argred_all_i32x8(k_0) - argred_all_i32x8(k_0) + ((argred_i32x8) {0, 1, 2, 3, 4, 5, 6, 7})) < argred_all_i32x8(k_left)), (sum_k_lanes[4 * i_slot_10] + argred_expf_f32x8(a_tile_2[i_slot_10] - argred_all_f32x8(top[i_slot_10]))), sum_k_lanes[4 * i_slot_10]);
      }
    }
    #pragma GCC unroll 2
    for (int32_t i_slot_11 = 0; i_slot_11 <= 1; ++i_slot_11)
    {
      #pragma GCC unroll 3
      for (int32_t slot = 0; slot <= 2; ++slot)
        sum_k_lanes[4 * i_slot_11] = sum_k_lanes[4 * i_slot_11] + sum_k_lanes[1 + slot + 4 * i_slot_11];
      folded_3 = argred_f32x4_of_x8_from_0(sum_k_lanes[4 * i_slot_11]) + argred_f32x4_of_x8_from_4(sum_k_lanes[4 * i_slot_11]);
      folded_4 = argred_f32x2_of_x4_from_0(folded_3) + argred_f32x2_of_x4_from_2(folded_3);
      sum_k_all[i_slot_11] = folded_4[0];
      sum_k_all[i_slot_11] = sum_k_all[i_slot_11] + folded_4[1];
      sum_k[i_slot_11] = sum_k[i_slot_11] + sum_k_all[i_slot_11];
      p_new[i_slot_11] = 1.0f / sum_k[i_slot_11];
    }
    #pragma GCC unroll 2
    for (int32_t i_slot_12 = 0; i_slot_12 <= 1; ++i_slot_12)
      p[i_start[i_slot_12]] = p_new[i_slot_12];
  }
}

struct argred_for_softmax { float const *__restrict__ a; int32_t *__restrict__ ix; float *__restrict__ p; int32_t const m; int32_t const n; };
void argred_run_softmax(void const *arguments, int64_t group)
{
  struct argred_for_softmax const *given = arguments;
  fenv_t mode;
  fegetenv(&mode), fesetenv(FE_DFL_ENV);
  argred_stage_softmax(group, given->a, given->ix, given->p, given->m, given->n);
  fesetenv(&mode);
}

void softmax(float const *__restrict__ a, int32_t *__restrict__ ix, int32_t const m, int32_t const n, float *__restrict__ p)
{
  argred_spread(argred_run_softmax, &(struct argred_for_softmax) {a, ix, p, m, n}, 32);
}
