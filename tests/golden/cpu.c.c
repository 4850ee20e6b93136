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
typedef argred_f32x8 argred_f32x16[2];
typedef argred_i32x8 argred_i32x16[2];
ARGRED_INLINE argred_f32x8 argred_all_f32x8(float a) { return (argred_f32x8) {a, a, a, a, a, a, a, a}; }
ARGRED_INLINE argred_i32x2 argred_all_i32x2(int32_t a) { return (argred_i32x2) {a, a}; }
ARGRED_INLINE argred_i32x4 argred_all_i32x4(int32_t a) { return (argred_i32x4) {a, a, a, a}; }
ARGRED_INLINE argred_i32x8 argred_all_i32x8(int32_t a) { return (argred_i32x8) {a, a, a, a, a, a, a, a}; }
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
ARGRED_INLINE argred_f32x8 argred_fabsf_f32x8(argred_f32x8 a) { argred_f32x8 r; ARGRED_LANES for (int k = 0; k < 8; ++k) r[k] = fabsf(a[k]); return r; }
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
#ifdef ARGRED_HOOKS
__attribute__((weak)) void (*argred_no_memory)(void);
#else
static void argred_no_memory(void) { __builtin_abort(); }
#endif
static char *argred_allocate(double size) { return size < (double) PTRDIFF_MAX ? __builtin_malloc(size) : 0; }
static void argred_free(char *memory) { __builtin_free(memory); }
static void *argred_aligned(char *place) { return place + 64 - (uintptr_t) place % 64; }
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
#include <math.h>

static inline __attribute__((always_inline)) void argred_argmin_step_float32_int32(float const best_value, int32_t const best_index, bool const best_found, float const new_value, int32_t const new_index, bool const new_found, float *__restrict__ out_value, int32_t *__restrict__ out_index, bool *__restrict__ out_found);
static inline __attribute__((always_inline)) void argred_argmin_step_float32_int32(float const best_value, int32_t const best_index, bool const best_found, float const new_value, int32_t const new_index, bool const new_found, float *__restrict__ out_value, int32_t *__restrict__ out_index, bool *__restrict__ out_found)
{
  bool wins;

  wins = new_found && (!best_found || ((new_index > best_index) ? best_value == best_value && !(new_value >= best_value) : !(new_value == new_value) || best_value >= new_value));
  out_value[0] = (wins ? new_value : best_value);
  out_index[0] = (wins ? new_index : best_index);
  out_found[0] = wins || best_found;
}

static void argred_stage_rows_0(int32_t const argred_group, float const *__restrict__ a, float const *__restrict__ b, int32_t *__restrict__ ix, float *__restrict__ v, bool *__restrict__ partial_found, int32_t *__restrict__ partial_index, float *__restrict__ partial_value, int32_t const m, int32_t const n)
{
  argred_f32x16 a_tile[1];
  int32_t argmin_index_0;
  float argmin_value_0;
  argred_f32x16 b_tile[1];
  bool best_found;
  int32_t best_index;
  float best_value;
  bool candidate_found;
  int32_t candidate_index;
  float candidate_value;
  int64_t count;
  int64_t first;
  int64_t first_offset;
  int64_t first_part;
  int64_t first_row;
  argred_i32x16 fold_offset;
  argred_f32x16 fold_value;
  argred_f32x8 folded;
  argred_i32x8 folded_0;
  argred_f32x4 folded_1;
  argred_i32x4 folded_2;
  argred_f32x2 folded_3;
  argred_i32x2 folded_4;
  float folded_5;
  int32_t folded_6;
  int32_t has_vectors;
  argred_f32x8 high;
  argred_i32x8 high_0;
  argred_f32x4 high_1;
  argred_i32x4 high_2;
  argred_f32x2 high_3;
  argred_i32x2 high_4;
  float high_5;
  int32_t high_6;
  int32_t i_0;
  int64_t inner;
  int32_t is_partial;
  int32_t is_whole;
  int32_t j_0;
  int32_t j_1;
  int32_t j_start[1];
  argred_i32x16 lane_number;
  argred_i32x16 lane_ticket;
  argred_f32x16 lane_value;
  int64_t last;
  int32_t last_0;
  argred_i32x16 last_start;
  int64_t length_0;
  argred_f32x8 low;
  argred_i32x8 low_0;
  argred_f32x4 low_1;
  argred_i32x4 low_2;
  argred_f32x2 low_3;
  argred_i32x2 low_4;
  float low_5;
  int32_t low_6;
  int32_t n_block;
  int32_t n_offset;
  int32_t n_part_step;
  int32_t n_row_step;
  int32_t n_step;
  argred_i32x16 no;
  argred_i32x8 no_0;
  argred_i32x4 no_1;
  argred_i32x2 no_2;
  int64_t offset_count;
  int64_t offset_share;
  int64_t part;
  int64_t part_count;
  int64_t part_group;
  int64_t part_groups;
  int64_t part_share;
  int64_t parts;
  int64_t room;
  int64_t row;
  int64_t row_count;
  int64_t row_group;
  int64_t row_groups;
  int64_t row_share;
  int64_t slot;
  int64_t start;
  int64_t steps;
  int32_t ticket;
  argred_i32x16 tickets;
  int64_t to_fill;
  argred_f32x16 values[1];
  bool winner_found;
  int32_t winner_index;
  float winner_value;
  argred_i32x16 wins;
  argred_i32x8 wins_0;
  argred_i32x4 wins_1;
  argred_i32x2 wins_2;
  bool wins_3;

  inner = (int64_t) (((n < 0) ? 0 : n));
  to_fill = (int64_t) (32UL / (uint64_t) (((inner < 1) ? 1L : inner)));
  room = (int64_t) (32UL / (uint64_t) (((inner < 1) ? 1L : inner)));
  parts = ((((to_fill < room) ? to_fill : room) < 1) ? 1L : ((to_fill < room) ? to_fill : room));
  part_groups = ((parts < 32) ? parts : 32L);
  row_groups = (int64_t) (32UL / (uint64_t) (part_groups));
  part_group = (int64_t) ((uint64_t) (argred_group) / (uint64_t) (row_groups));
  row_group = argred_group - part_group * row_groups;
  part_share = (int64_t) ((uint64_t) (parts + part_groups - 1) / (uint64_t) (part_groups));
  first_part = part_group * part_share;
  part_count = ((((part_share < parts - first_part) ? part_share : parts - first_part) < 0) ? 0L : ((part_share < parts - first_part) ? part_share : parts - first_part));
  n_part_step = (int32_t) (part_count);
  for (int32_t part_step = 0; part_step < n_part_step; ++part_step)
  {
    part = first_part + part_step;
    length_0 = (int64_t) (((m < 0) ? 0 : m));
    offset_share = (int64_t) ((uint64_t) (length_0 + parts - 1) / (uint64_t) (parts));
    first_offset = part * offset_share;
    offset_count = ((((offset_share < length_0 - first_offset) ? offset_share : length_0 - first_offset) < 0) ? 0L : ((offset_share < length_0 - first_offset) ? offset_share : length_0 - first_offset));
    row_share = (int64_t) ((uint64_t) (inner + row_groups - 1) / (uint64_t) (row_groups));
    first_row = row_group * row_share;
    row_count = ((((row_share < inner - first_row) ? row_share : inner - first_row) < 0) ? 0L : ((row_share < inner - first_row) ? row_share : inner - first_row));
    n_row_step = (int32_t) (row_count);
    for (int32_t row_step = 0; row_step < n_row_step; ++row_step)
    {
      row = first_row + row_step;
      best_value = INFINITY;
      best_index = -1;
      best_found = false;
      i_0 = (int32_t) (row);
      n_offset = (int32_t) (((15 < offset_count) ? 0L : offset_count));
      for (int32_t offset = 0; offset < n_offset; ++offset)
      {
        j_0 = (int32_t) (first_offset + offset);
        candidate_value = fabsf(a[m * i_0 + j_0] - b[j_0]);
        candidate_index = j_0;
        candidate_found = true;
        argred_argmin_step_float32_int32(best_value, best_index, best_found, candidate_value, candidate_index, candidate_found, &(best_value), &(best_index), &(best_found));
      }
      has_vectors = (int32_t) (15 < offset_count);
      if (has_vectors > 0)
      {
        n_block = (int32_t) ((int64_t) ((uint64_t) (offset_count + 268435455) / 268435456UL));
        for (int32_t block = 0; block < n_block; ++block)
        {
          first = first_offset + block * 268435456;
          count = ((268435456 < offset_count - block * 268435456) ? 268435456L : offset_count - block * 268435456);
          start = ((first < first_offset + offset_count - 16) ? first : first_offset + offset_count - 16);
          last = first + count - 16 - start;
          steps = (int64_t) ((uint64_t) (count + 15) / 16UL);
          lane_value[0] = argred_all_f32x8(INFINITY);
          lane_value[1] = argred_all_f32x8(INFINITY);
          lane_ticket[0] = argred_all_i32x8(0);
          lane_ticket[1] = argred_all_i32x8(0);
          n_step = (int32_t) (steps);
          for (int32_t step = 0; step < n_step; ++step)
          {
            j_start[0] = (int32_t) (start + ((step * 16 < last) ? (int64_t) (step * 16) : last));
            (a_tile[0])[0] = ARGRED_VECTOR(argred_f32x8, &(a[m * i_0 + j_start[0]]));
            (a_tile[0])[1] = ARGRED_VECTOR(argred_f32x8, &(a[m * i_0 + j_start[0]]) + 8);
            (b_tile[0])[0] = ARGRED_VECTOR(argred_f32x8, &(b[j_start[0]]));
            (b_tile[0])[1] = ARGRED_VECTOR(argred_f32x8, &(b[j_start[0]]) + 8);
            (values[0])[0] = argred_fabsf_f32x8((a_tile[0])[0] - (b_tile[0])[0]);
            (values[0])[1] = argred_fabsf_f32x8((a_tile[0])[1] - (b_tile[0])[1]);
            ticket = step;
            wins[0] = argred_all_i32x8(-1);
            wins[1] = argred_all_i32x8(-1);
            no[0] = argred_all_i32x8(0);
            no[1] = argred_all_i32x8(0);
            wins[0] = argred_select_i32x8((argred_i32x8) (lane_value[0] == lane_value[0]), argred_select_i32x8((argred_i32x8) ((values[0])[0] >= lane_value[0]), wins[0], no[0]), wins[0]);
            wins[1] = argred_select_i32x8((argred_i32x8) (lane_value[1] == lane_value[1]), argred_select_i32x8((argred_i32x8) ((values[0])[1] >= lane_value[1]), wins[1], no[1]), wins[1]);
            tickets[0] = argred_all_i32x8(ticket);
            tickets[1] = argred_all_i32x8(ticket);
            lane_value[0] = argred_select_f32x8((argred_i32x8) (wins[0] < no[0]), lane_value[0], (values[0])[0]);
            lane_value[1] = argred_select_f32x8((argred_i32x8) (wins[1] < no[1]), lane_value[1], (values[0])[1]);
            lane_ticket[0] = argred_select_i32x8((argred_i32x8) (wins[0] < no[0]), lane_ticket[0], tickets[0]);
            lane_ticket[1] = argred_select_i32x8((argred_i32x8) (wins[1] < no[1]), lane_ticket[1], tickets[1]);
          }
          last_0 = (int32_t) (last);
          lane_number[0] = ((argred_i32x8) {0, 1, 2, 3, 4, 5, 6, 7});
          lane_number[1] = ((argred_i32x8) {8, 9, 10, 11, 12, 13, 14, 15});
          fold_value[0] = lane_value[0];
          fold_value[1] = lane_value[1];
          fold_offset[0] = lane_ticket[0];
          fold_offset[1] = lane_ticket[1];
          last_start[0] = argred_all_i32x8(last_0);
          last_start[1] = argred_all_i32x8(last_0);
          fold_offset[0] = argred_lesser_i32x8(fold_offset[0] * argred_all_i32x8(16), last_start[0]) + lane_number[0];
          fold_offset[1] = argred_lesser_i32x8(fold_offset[1] * argred_all_i32x8(16), last_start[1]) + lane_number[1];
          low = fold_value[0];
          low_0 = fold_offset[0];
          high = fold_value[1];
          high_0 = fold_offset[1];
          wins_0 = argred_all_i32x8(-1);
          no_0 = argred_all_i32x8(0);
          wins_0 = argred_select_i32x8((argred_i32x8) (high_0 > low_0), argred_select_i32x8((argred_i32x8) (low == low), argred_select_i32x8((argred_i32x8) (high >= low), no_0, wins_0), no_0), argred_select_i32x8((argred_i32x8) (high == high), argred_select_i32x8((argred_i32x8) (low >= high), wins_0, no_0), wins_0));
          folded = argred_select_f32x8((argred_i32x8) (wins_0 < no_0), high, low);
          folded_0 = argred_select_i32x8((argred_i32x8) (wins_0 < no_0), high_0, low_0);
          low_1 = argred_f32x4_of_x8_from_0(folded);
          low_2 = argred_i32x4_of_x8_from_0(folded_0);
          high_1 = argred_f32x4_of_x8_from_4(folded);
          high_2 = argred_i32x4_of_x8_from_4(folded_0);
          wins_1 = argred_all_i32x4(-1);
          no_1 = argred_all_i32x4(0);
          wins_1 = argred_select_i32x4((argred_i32x4) (high_2 > low_2), argred_select_i32x4((argred_i32x4) (low_1 == low_1), argred_select_i32x4((argred_i32x4) (high_1 >= low_1), no_1, wins_1), no_1), argred_select_i32x4((argred_i32x4) (high_1 == high_1), argred_select_i32x4((argred_i32x4) (low_1 >= high_1), wins_1, no_1), wins_1));
          folded_1 = argred_select_f32x4((argred_i32x4) (wins_1 < no_1), high_1, low_1);
          folded_2 = argred_select_i32x4((argred_i32x4) (wins_1 < no_1), high_2, low_2);
          low_3 = argred_f32x2_of_x4_from_0(folded_1);
          low_4 = argred_i32x2_of_x4_from_0(folded_2);
          high_3 = argred_f32x2_of_x4_from_2(folded_1);
          high_4 = argred_i32x2_of_x4_from_2(folded_2);
          wins_2 = argred_all_i32x2(-1);
          no_2 = argred_all_i32x2(0);
          wins_2 = argred_select_i32x2((argred_i32x2) (high_4 > low_4), argred_select_i32x2((argred_i32x2) (low_3 == low_3), argred_select_i32x2((argred_i32x2) (high_3 >= low_3), no_2, wins_2), no_2), argred_select_i32x2((argred_i32x2) (high_3 == high_3), argred_select_i32x2((argred_i32x2) (low_3 >= high_3), wins_2, no_2), wins_2));
          folded_3 = argred_select_f32x2((argred_i32x2) (wins_2 < no_2), high_3, low_3);
          folded_4 = argred_select_i32x2((argred_i32x2) (wins_2 < no_2), high_4, low_4);
          low_5 = folded_3[0];
          low_6 = folded_4[0];
          high_5 = folded_3[1];
          high_6 = folded_4[1];
          wins_3 = ((high_6 > low_6) ? low_5 == low_5 && !(high_5 >= low_5) : !(high_5 == high_5) || low_5 >= high_5);
          folded_5 = (wins_3 ? high_5 : low_5);
          folded_6 = (wins_3 ? high_6 : low_6);
          j_1 = (int32_t) (start + folded_6);
          winner_value = folded_5;
          winner_index = j_1;
          winner_found = true;
          argred_argmin_step_float32_int32(best_value, best_index, best_found, winner_value, winner_index, winner_found, &(best_value), &(best_index), &(best_found));
        }
      }
      is_partial = (int32_t) (1 < parts);
      if (is_partial > 0)
      {
        slot = part * inner + row;
        partial_value[slot] = best_value;
        partial_index[slot] = best_index;
        partial_found[slot] = best_found;
      }
      is_whole = (int32_t) (parts < 2);
      if (is_whole > 0)
      {
        argmin_value_0 = best_value;
        argmin_index_0 = best_index;
        v[i_0] = argmin_value_0;
        ix[i_0] = argmin_index_0;
      }
    }
  }
}

struct argred_for_rows_0 { float const *__restrict__ a; float const *__restrict__ b; int32_t *__restrict__ ix; float *__restrict__ v; bool *__restrict__ partial_found; int32_t *__restrict__ partial_index; float *__restrict__ partial_value; int32_t const m; int32_t const n; };
void argred_run_rows_0(void const *arguments, int64_t group)
{
  struct argred_for_rows_0 const *given = arguments;
  fenv_t mode;
  fegetenv(&mode), fesetenv(FE_DFL_ENV);
  argred_stage_rows_0(group, given->a, given->b, given->ix, given->v, given->partial_found, given->partial_index, given->partial_value, given->m, given->n);
  fesetenv(&mode);
}

static void argred_stage_rows_1(int32_t *__restrict__ ix, float *__restrict__ v, bool const *__restrict__ partial_found, int32_t const *__restrict__ partial_index, float const *__restrict__ partial_value, int32_t const n)
{
  int32_t argmin_index_1;
  float argmin_value_1;
  bool best_found_0[256];
  int32_t best_index_0[256];
  float best_value_0[256];
  int64_t count_0;
  int64_t first_0;
  int32_t i_1;
  int64_t inner_0;
  int32_t n_part;
  int32_t n_r;
  int32_t n_r_0;
  int32_t n_r_1;
  int32_t n_tile;
  int64_t parts_0;
  int64_t room_0;
  int64_t rows;
  int64_t slot_0;
  int64_t to_fill_0;

  inner_0 = (int64_t) (((n < 0) ? 0 : n));
  to_fill_0 = (int64_t) (32UL / (uint64_t) (((inner_0 < 1) ? 1L : inner_0)));
  room_0 = (int64_t) (32UL / (uint64_t) (((inner_0 < 1) ? 1L : inner_0)));
  parts_0 = ((((to_fill_0 < room_0) ? to_fill_0 : room_0) < 1) ? 1L : ((to_fill_0 < room_0) ? to_fill_0 : room_0));
  rows = ((1 < parts_0) ? inner_0 : 0L);
  n_tile = (int32_t) ((int64_t) ((uint64_t) (rows + 255) / 256UL));
  #pragma GCC unroll 1
  for (int32_t tile = 0; tile < n_tile; ++tile)
  {
    first_0 = (int64_t) (tile * 256);
    count_0 = ((rows - first_0 < 256) ? rows - first_0 : 256L);
    n_r = (int32_t) (count_0);
    #pragma GCC unroll 1
    for (int32_t r = 0; r < n_r; ++r)
    {
      best_value_0[r] = INFINITY;
      best_index_0[r] = -1;
      best_found_0[r] = false;
    }
    n_part = (int32_t) (parts_0);
    #pragma GCC unroll 1
    for (int32_t part_0 = 0; part_0 < n_part; ++part_0)
    {
      n_r_0 = (int32_t) (count_0);
      #pragma GCC unroll 1
      for (int32_t r_0 = 0; r_0 < n_r_0; ++r_0)
      {
        slot_0 = part_0 * rows + first_0 + r_0;
        argred_argmin_step_float32_int32(best_value_0[r_0], best_index_0[r_0], best_found_0[r_0], partial_value[slot_0], partial_index[slot_0], partial_found[slot_0], &(best_value_0[r_0]), &(best_index_0[r_0]), &(best_found_0[r_0]));
      }
    }
    n_r_1 = (int32_t) (count_0);
    #pragma GCC unroll 1
    for (int32_t r_1 = 0; r_1 < n_r_1; ++r_1)
    {
      i_1 = (int32_t) (first_0 + r_1);
      argmin_value_1 = best_value_0[r_1];
      argmin_index_1 = best_index_0[r_1];
      v[i_1] = argmin_value_1;
      ix[i_1] = argmin_index_1;
    }
  }
}

struct argred_for_rows_1 { int32_t *__restrict__ ix; float *__restrict__ v; bool const *__restrict__ partial_found; int32_t const *__restrict__ partial_index; float const *__restrict__ partial_value; int32_t const n; };
void argred_run_rows_1(void const *arguments, int64_t group)
{
  struct argred_for_rows_1 const *given = arguments;
  (void) group;
  fenv_t mode;
  fegetenv(&mode), fesetenv(FE_DFL_ENV);
  argred_stage_rows_1(given->ix, given->v, given->partial_found, given->partial_index, given->partial_value, given->n);
  fesetenv(&mode);
}

void rows(float const *__restrict__ a, float const *__restrict__ b, int32_t *__restrict__ ix, int32_t const m, int32_t const n, float *__restrict__ v)
{
  double const argred_end_0 = 1.0 * 32 + 64;
  double const argred_end_1 = argred_end_0 + 4.0 * 32 + 64;
  double const argred_end_2 = argred_end_1 + 4.0 * 32 + 64;
  char *argred_memory = argred_allocate(argred_end_2);
  if (!argred_memory)
  {
    argred_no_memory();
    return;
  }
  bool *partial_found = argred_aligned(argred_memory);
  int32_t *partial_index = argred_aligned(argred_memory + (uintptr_t) argred_end_0);
  float *partial_value = argred_aligned(argred_memory + (uintptr_t) argred_end_1);
  argred_spread(argred_run_rows_0, &(struct argred_for_rows_0) {a, b, ix, v, partial_found, partial_index, partial_value, m, n}, 32);
  argred_spread(argred_run_rows_1, &(struct argred_for_rows_1) {ix, v, partial_found, partial_index, partial_value, n}, 1);
  argred_free(argred_memory);
}
