#define lid(N) ((int) get_local_id(N))
#define gid(N) ((int) get_group_id(N))
#ifdef __has_warning
#if __has_warning("-Wpass-failed")
#pragma clang diagnostic ignored "-Wpass-failed"
#endif
#endif
#ifdef __has_warning
#if __has_warning("-Wpsabi")
#pragma clang diagnostic ignored "-Wpsabi"
#endif
#endif

static void argred_argmin_step_float32_int32(float const best_value, int const best_index, char const best_found, float const new_value, int const new_index, char const new_found, float *__restrict__ out_value, int *__restrict__ out_index, char *__restrict__ out_found);
static void argred_argmin_step_float32_int32(float const best_value, int const best_index, char const best_found, float const new_value, int const new_index, char const new_found, float *__restrict__ out_value, int *__restrict__ out_index, char *__restrict__ out_found)
{
  char wins;

  wins = new_found && (!best_found || ((new_index > best_index) ? best_value == best_value && !(new_value >= best_value) : !(new_value == new_value) || best_value >= new_value));
  out_value[0] = (wins ? new_value : best_value);
  out_index[0] = (wins ? new_index : best_index);
  out_found[0] = wins || best_found;
}

__kernel void __attribute__ ((reqd_work_group_size(1, 1, 1))) rows_0(__global float const *__restrict__ a, __global float const *__restrict__ b, __global int *__restrict__ ix, int const m, int const n, __global float *__restrict__ v, __global char *__restrict__ partial_found, __global int *__restrict__ partial_index, __global float *__restrict__ partial_value)
{
  float16 a_tile[1];
  int argmin_index_0;
  float argmin_value_0;
  float16 b_tile[1];
  char best_found;
  int best_index;
  float best_value;
  char candidate_found;
  int candidate_index;
  float candidate_value;
  long count;
  long first;
  long first_offset;
  long first_part;
  long first_row;
  int16 fold_offset;
  float16 fold_value;
  float8 folded;
  int8 folded_0;
  float4 folded_1;
  int4 folded_2;
  float2 folded_3;
  int2 folded_4;
  float folded_5;
  int folded_6;
  int has_vectors;
  float8 high;
  int8 high_0;
  float4 high_1;
  int4 high_2;
  float2 high_3;
  int2 high_4;
  float high_5;
  int high_6;
  int i_0;
  long inner;
  int is_partial;
  int is_whole;
  int j_0;
  int j_1;
  int j_start[1];
  int16 lane_number;
  int16 lane_ticket;
  float16 lane_value;
  long last;
  int last_0;
  int16 last_start;
  long length_0;
  float8 low;
  int8 low_0;
  float4 low_1;
  int4 low_2;
  float2 low_3;
  int2 low_4;
  float low_5;
  int low_6;
  int n_block;
  int n_offset;
  int n_part_step;
  int n_row_step;
  int n_step;
  int16 no;
  int8 no_0;
  int4 no_1;
  int2 no_2;
  long offset_count;
  long offset_share;
  long part;
  long part_count;
  long part_group;
  long part_groups;
  long part_share;
  long parts;
  long room;
  long row;
  long row_count;
  long row_group;
  long row_groups;
  long row_share;
  long slot;
  long start;
  long steps;
  int ticket;
  int16 tickets;
  long to_fill;
  float16 values[1];
  char winner_found;
  int winner_index;
  float winner_value;
  int16 wins;
  int8 wins_0;
  int4 wins_1;
  int2 wins_2;
  char wins_3;

  inner = (long) (((n < 0) ? 0 : n));
  to_fill = (long) (32UL / (ulong) (((inner < 1) ? 1L : inner)));
  room = (long) (32UL / (ulong) (((inner < 1) ? 1L : inner)));
  parts = ((((to_fill < room) ? to_fill : room) < 1) ? 1L : ((to_fill < room) ? to_fill : room));
  part_groups = ((parts < 32) ? parts : 32L);
  row_groups = (long) (32UL / (ulong) (part_groups));
  part_group = (long) ((ulong) (gid(0)) / (ulong) (row_groups));
  row_group = gid(0) - part_group * row_groups;
  part_share = (long) ((ulong) (parts + part_groups - 1) / (ulong) (part_groups));
  first_part = part_group * part_share;
  part_count = ((((part_share < parts - first_part) ? part_share : parts - first_part) < 0) ? 0L : ((part_share < parts - first_part) ? part_share : parts - first_part));
  n_part_step = (int) (part_count);
  for (int part_step = 0; part_step < n_part_step; ++part_step)
  {
    part = first_part + part_step;
    length_0 = (long) (((m < 0) ? 0 : m));
    offset_share = (long) ((ulong) (length_0 + parts - 1) / (ulong) (parts));
    first_offset = part * offset_share;
    offset_count = ((((offset_share < length_0 - first_offset) ? offset_share : length_0 - first_offset) < 0) ? 0L : ((offset_share < length_0 - first_offset) ? offset_share : length_0 - first_offset));
    row_share = (long) ((ulong) (inner + row_groups - 1) / (ulong) (row_groups));
    first_row = row_group * row_share;
    row_count = ((((row_share < inner - first_row) ? row_share : inner - first_row) < 0) ? 0L : ((row_share < inner - first_row) ? row_share : inner - first_row));
    n_row_step = (int) (row_count);
    for (int row_step = 0; row_step < n_row_step; ++row_step)
    {
      row = first_row + row_step;
      best_value = INFINITY;
      best_index = -1;
      best_found = false;
      i_0 = (int) (row);
      n_offset = (int) (((15 < offset_count) ? 0L : offset_count));
      for (int offset = 0; offset < n_offset; ++offset)
      {
        j_0 = (int) (first_offset + offset);
        candidate_value = fabs(a[m * i_0 + j_0] - b[j_0]);
        candidate_index = j_0;
        candidate_found = true;
        argred_argmin_step_float32_int32(best_value, best_index, best_found, candidate_value, candidate_index, candidate_found, &(best_value), &(best_index), &(best_found));
      }
      has_vectors = (int) (15 < offset_count);
      if (has_vectors > 0)
      {
        n_block = (int) ((long) ((ulong) (offset_count + 268435455) / 268435456UL));
        for (int block = 0; block < n_block; ++block)
        {
          first = first_offset + block * 268435456;
          count = ((268435456 < offset_count - block * 268435456) ? 268435456L : offset_count - block * 268435456);
          start = ((first < first_offset + offset_count - 16) ? first : first_offset + offset_count - 16);
          last = first + count - 16 - start;
          steps = (long) ((ulong) (count + 15) / 16UL);
          lane_value = INFINITY;
          lane_ticket = 0;
          n_step = (int) (steps);
          for (int step = 0; step < n_step; ++step)
          {
            j_start[0] = (int) (start + ((step * 16 < last) ? (long) (step * 16) : last));
            a_tile[0] = vload16(0, &(a[m * i_0 + j_start[0]]));
            b_tile[0] = vload16(0, &(b[j_start[0]]));
            values[0] = fabs(a_tile[0] - b_tile[0]);
            ticket = step;
            wins = -1;
            no = 0;
            wins = ((lane_value == lane_value) ? ((values[0] >= lane_value) ? wins : no) : wins);
            tickets = ticket;
            lane_value = ((wins < no) ? lane_value : values[0]);
            lane_ticket = ((wins < no) ? lane_ticket : tickets);
          }
          last_0 = (int) (last);
          lane_number = (int16) (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
          fold_value = lane_value;
          fold_offset = lane_ticket;
          last_start = last_0;
          fold_offset = ((fold_offset * 16 < last_start) ? fold_offset * 16 : last_start) + lane_number;
          low = fold_value.lo;
          low_0 = fold_offset.lo;
          high = fold_value.hi;
          high_0 = fold_offset.hi;
          wins_0 = -1;
          no_0 = 0;
          wins_0 = ((high_0 > low_0) ? ((low == low) ? ((high >= low) ? no_0 : wins_0) : no_0) : ((high == high) ? ((low >= high) ? wins_0 : no_0) : wins_0));
          folded = ((wins_0 < no_0) ? high : low);
          folded_0 = ((wins_0 < no_0) ? high_0 : low_0);
          low_1 = folded.lo;
          low_2 = folded_0.lo;
          high_1 = folded.hi;
          high_2 = folded_0.hi;
          wins_1 = -1;
          no_1 = 0;
          wins_1 = ((high_2 > low_2) ? ((low_1 == low_1) ? ((high_1 >= low_1) ? no_1 : wins_1) : no_1) : ((high_1 == high_1) ? ((low_1 >= high_1) ? wins_1 : no_1) : wins_1));
          folded_1 = ((wins_1 < no_1) ? high_1 : low_1);
          folded_2 = ((wins_1 < no_1) ? high_2 : low_2);
          low_3 = folded_1.lo;
          low_4 = folded_2.lo;
          high_3 = folded_1.hi;
          high_4 = folded_2.hi;
          wins_2 = -1;
          no_2 = 0;
          wins_2 = ((high_4 > low_4) ? ((low_3 == low_3) ? ((high_3 >= low_3) ? no_2 : wins_2) : no_2) : ((high_3 == high_3) ? ((low_3 >= high_3) ? wins_2 : no_2) : wins_2));
          folded_3 = ((wins_2 < no_2) ? high_3 : low_3);
          folded_4 = ((wins_2 < no_2) ? high_4 : low_4);
          low_5 = folded_3.s0;
          low_6 = folded_4.s0;
          high_5 = folded_3.s1;
          high_6 = folded_4.s1;
          wins_3 = ((high_6 > low_6) ? low_5 == low_5 && !(high_5 >= low_5) : !(high_5 == high_5) || low_5 >= high_5);
          folded_5 = (wins_3 ? high_5 : low_5);
          folded_6 = (wins_3 ? high_6 : low_6);
          j_1 = (int) (start + folded_6);
          winner_value = folded_5;
          winner_index = j_1;
          winner_found = true;
          argred_argmin_step_float32_int32(best_value, best_index, best_found, winner_value, winner_index, winner_found, &(best_value), &(best_index), &(best_found));
        }
      }
      is_partial = (int) (1 < parts);
      if (is_partial > 0)
      {
        slot = part * inner + row;
        partial_value[slot] = best_value;
        partial_index[slot] = best_index;
        partial_found[slot] = best_found;
      }
      is_whole = (int) (parts < 2);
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

__kernel void __attribute__ ((reqd_work_group_size(1, 1, 1))) rows_1(__global int *__restrict__ ix, int const m, int const n, __global float *__restrict__ v, __global char const *__restrict__ partial_found, __global int const *__restrict__ partial_index, __global float const *__restrict__ partial_value)
{
  int argmin_index_1;
  float argmin_value_1;
  char best_found_0[256];
  int best_index_0[256];
  float best_value_0[256];
  long count_0;
  long first_0;
  int i_1;
  long inner_0;
  int n_part;
  int n_r;
  int n_r_0;
  int n_r_1;
  int n_tile;
  long parts_0;
  long room_0;
  long rows;
  long slot_0;
  long to_fill_0;

  inner_0 = (long) (((n < 0) ? 0 : n));
  to_fill_0 = (long) (32UL / (ulong) (((inner_0 < 1) ? 1L : inner_0)));
  room_0 = (long) (32UL / (ulong) (((inner_0 < 1) ? 1L : inner_0)));
  parts_0 = ((((to_fill_0 < room_0) ? to_fill_0 : room_0) < 1) ? 1L : ((to_fill_0 < room_0) ? to_fill_0 : room_0));
  rows = ((1 < parts_0) ? inner_0 : 0L);
  n_tile = (int) ((long) ((ulong) (rows + 255) / 256UL));
  __attribute__((opencl_unroll_hint(1)))
  for (int tile = 0; tile < n_tile; ++tile)
  {
    first_0 = (long) (tile * 256);
    count_0 = ((rows - first_0 < 256) ? rows - first_0 : 256L);
    n_r = (int) (count_0);
    __attribute__((opencl_unroll_hint(1)))
    for (int r = 0; r < n_r; ++r)
    {
      best_value_0[r] = INFINITY;
      best_index_0[r] = -1;
      best_found_0[r] = false;
    }
    n_part = (int) (parts_0);
    __attribute__((opencl_unroll_hint(1)))
    for (int part_0 = 0; part_0 < n_part; ++part_0)
    {
      n_r_0 = (int) (count_0);
      __attribute__((opencl_unroll_hint(1)))
      for (int r_0 = 0; r_0 < n_r_0; ++r_0)
      {
        slot_0 = part_0 * rows + first_0 + r_0;
        argred_argmin_step_float32_int32(best_value_0[r_0], best_index_0[r_0], best_found_0[r_0], partial_value[slot_0], partial_index[slot_0], partial_found[slot_0], &(best_value_0[r_0]), &(best_index_0[r_0]), &(best_found_0[r_0]));
      }
    }
    n_r_1 = (int) (count_0);
    __attribute__((opencl_unroll_hint(1)))
    for (int r_1 = 0; r_1 < n_r_1; ++r_1)
    {
      i_1 = (int) (first_0 + r_1);
      argmin_value_1 = best_value_0[r_1];
      argmin_index_1 = best_index_0[r_1];
      v[i_1] = argmin_value_1;
      ix[i_1] = argmin_index_1;
    }
  }
}
