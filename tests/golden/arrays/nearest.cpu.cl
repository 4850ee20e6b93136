// Program 1 of 2

#define lid(N) ((long) get_local_id(N))
#define gid(N) ((long) get_group_id(N))
#define LOOPY_CALL_WITH_INTEGER_TYPES(MACRO_NAME) \
    MACRO_NAME(int8, char) \
    MACRO_NAME(int16, short) \
    MACRO_NAME(int32, int) \
    MACRO_NAME(int64, long)
#define LOOPY_DEFINE_FLOOR_DIV_POS_B(SUFFIX, TYPE) \
    static inline TYPE loopy_floor_div_pos_b_##SUFFIX(TYPE a, TYPE b) \
    { \
        if (a<0) \
            a = a - (b-1); \
        return a/b; \
    }
LOOPY_CALL_WITH_INTEGER_TYPES(LOOPY_DEFINE_FLOOR_DIV_POS_B)
#undef LOOPY_DEFINE_FLOOR_DIV_POS_B
#undef LOOPY_CALL_WITH_INTEGER_TYPES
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

__kernel void __attribute__ ((reqd_work_group_size(1, 1, 1))) preshuffle(__global uint const *__restrict__ source, __global uint *__restrict__ blocks, long const m, long const d, long const source_start, long const source_stride0, long const source_stride1)
{
  long b_0;
  long first_row;
  long j_0;
  long k_0;
  long k_length;
  long n_row_step;
  long outer;
  long row;
  long row_count;
  long row_share;
  long rows;

  rows = ((d > 0) ? ((1 + loopy_floor_div_pos_b_int64(m - 1, 16) < 0) ? 0L : 1 + loopy_floor_div_pos_b_int64(m - 1, 16)) : 0L) * ((m > 0) ? ((d < 0) ? 0L : d) : 0L);
  row_share = (long) ((ulong) (rows + 31) / 32UL);
  first_row = gid(0) * row_share;
  row_count = ((((row_share < rows - first_row) ? row_share : rows - first_row) < 0) ? 0L : ((row_share < rows - first_row) ? row_share : rows - first_row));
  n_row_step = row_count;
  for (long row_step = 0; row_step < n_row_step; ++row_step)
  {
    row = first_row + row_step;
    k_length = ((m > 0) ? ((d < 0) ? 0L : d) : 0L);
    outer = (long) ((ulong) (row) / (ulong) (k_length));
    k_0 = row - outer * k_length;
    b_0 = outer;
    __attribute__((opencl_unroll_hint))
    for (long lane_0 = 0; lane_0 <= 15; ++lane_0)
    {
      j_0 = ((16 * b_0 + lane_0 < m) ? 16 * b_0 + lane_0 : m - 1);
      blocks[16 * d * b_0 + 16 * k_0 + lane_0] = source[source_start + source_stride0 * j_0 + source_stride1 * k_0];
    }
  }
}

// Program 2 of 2

#define lid(N) ((long) get_local_id(N))
#define gid(N) ((long) get_group_id(N))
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

static void argred_argmin_step_float32_int64(float const best_value, long const best_index, char const best_found, float const new_value, long const new_index, char const new_found, float *__restrict__ out_value, long *__restrict__ out_index, char *__restrict__ out_found);
static void argred_argmin_step_float32_int64(float const best_value, long const best_index, char const best_found, float const new_value, long const new_index, char const new_found, float *__restrict__ out_value, long *__restrict__ out_index, char *__restrict__ out_found)
{
  char wins;

  wins = new_found && (!best_found || ((new_index > best_index) ? best_value == best_value && !(new_value >= best_value) : !(new_value == new_value) || best_value >= new_value));
  out_value[0] = (wins ? new_value : best_value);
  out_index[0] = (wins ? new_index : best_index);
  out_found[0] = wins || best_found;
}

__kernel void __attribute__ ((reqd_work_group_size(1, 1, 1))) nearest_sqeuclidean(__global float const *__restrict__ points, __global float const *__restrict__ centers, __global long *__restrict__ index, long const m, long const inner, long const tiles, long const parts, long const row_groups, long const part_share, long const vectors, long const vector_share, long const tile_share, long const index_start, long const points_start, long const points_stride0, __global char *__restrict__ partial_found, __global long *__restrict__ partial_index, __global float *__restrict__ partial_value)
{
  char best_found[2];
  long best_index[2];
  float best_value[2];
  long block_0[1];
  long block_lane[1];
  float16 centers_tile[1];
  long count;
  long first;
  long first_part;
  long first_tile;
  long first_vector;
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
  float8 high;
  int8 high_0;
  float4 high_1;
  int4 high_2;
  float2 high_3;
  int2 high_4;
  float high_5;
  int high_6;
  long i_1;
  long i_start[2];
  int is_partial;
  int is_whole;
  long j_0;
  long j_start[1];
  long k_0;
  int16 lane_number;
  int16 lane_ticket[2];
  float16 lane_value[2];
  int last;
  int16 last_start;
  long low;
  float8 low_0;
  int8 low_1;
  float4 low_2;
  int4 low_3;
  float2 low_4;
  int2 low_5;
  float low_6;
  int low_7;
  long n_block;
  long n_part_step;
  long n_r;
  long n_r_0;
  long n_r_1;
  long n_step;
  long n_tile_step;
  int16 no;
  int8 no_0;
  int4 no_1;
  int2 no_2;
  long part;
  long part_count;
  long part_group;
  long place;
  float points_tile[2];
  long row_group;
  long slot;
  int ticket;
  int16 tickets;
  long tile;
  long tile_count;
  long tile_rows;
  float16 total[2];
  long vector_count;
  char winner_found;
  long winner_index;
  float winner_value;
  int16 wins;
  int8 wins_0;
  int4 wins_1;
  int2 wins_2;
  char wins_3;

  part_group = (long) ((ulong) (gid(0)) / (ulong) (row_groups));
  row_group = gid(0) - part_group * row_groups;
  first_part = part_group * part_share;
  part_count = ((((part_share < parts - first_part) ? part_share : parts - first_part) < 0) ? 0L : ((part_share < parts - first_part) ? part_share : parts - first_part));
  n_part_step = part_count;
  for (long part_step = 0; part_step < n_part_step; ++part_step)
  {
    part = first_part + part_step;
    first_vector = part * vector_share;
    vector_count = ((((vector_share < vectors - first_vector) ? vector_share : vectors - first_vector) < 0) ? 0L : ((vector_share < vectors - first_vector) ? vector_share : vectors - first_vector));
    first_tile = row_group * tile_share;
    tile_count = ((((tile_share < tiles - first_tile) ? tile_share : tiles - first_tile) < 0) ? 0L : ((tile_share < tiles - first_tile) ? tile_share : tiles - first_tile));
    n_tile_step = tile_count;
    for (long tile_step = 0; tile_step < n_tile_step; ++tile_step)
    {
      tile = first_tile + tile_step;
      low = tile * 2;
      tile_rows = ((2 < inner - low) ? 2L : inner - low);
      for (long r = 0; r <= 1; ++r)
      {
        best_value[r] = INFINITY;
        best_index[r] = -1L;
        best_found[r] = false;
      }
      n_block = (long) ((ulong) (vector_count + 16777215) / 16777216UL);
      for (long block = 0; block < n_block; ++block)
      {
        first = first_vector + block * 16777216;
        count = ((16777216 < vector_count - block * 16777216) ? 16777216L : vector_count - block * 16777216);
        __attribute__((opencl_unroll_hint))
        for (long r_0 = 0; r_0 <= 1; ++r_0)
        {
          lane_value[r_0] = INFINITY;
          lane_ticket[r_0] = 0;
        }
        n_step = count;
        __attribute__((opencl_unroll_hint(1)))
        for (long step = 0; step < n_step; ++step)
        {
          __attribute__((opencl_unroll_hint))
          for (long i_slot = 0; i_slot <= 1; ++i_slot)
            i_start[i_slot] = low + ((i_slot < tile_rows - 1) ? i_slot : tile_rows - 1);
          j_start[0] = (first + step) * 16;
          block_0[0] = j_start[0] >> 4;
          block_lane[0] = j_start[0] & 15;
          __attribute__((opencl_unroll_hint))
          for (long i_slot_0 = 0; i_slot_0 <= 1; ++i_slot_0)
            total[i_slot_0] = 0.0f;
          __attribute__((opencl_unroll_hint))
          for (long term = 0; term <= 2; ++term)
          {
            k_0 = term;
            __attribute__((opencl_unroll_hint))
            for (long i_slot_1 = 0; i_slot_1 <= 1; ++i_slot_1)
              points_tile[i_slot_1] = points[points_start + points_stride0 * i_start[i_slot_1] + k_0];
            centers_tile[0] = vload16(0, &(centers[48 * block_0[0] + 16 * k_0 + block_lane[0]]));
            __attribute__((opencl_unroll_hint))
            for (long i_slot_2 = 0; i_slot_2 <= 1; ++i_slot_2)
              total[i_slot_2] = total[i_slot_2] + (points_tile[i_slot_2] - centers_tile[0]) * (points_tile[i_slot_2] - centers_tile[0]);
          }
          __attribute__((opencl_unroll_hint))
          for (long r_1 = 0; r_1 <= 1; ++r_1)
          {
            ticket = (int) (step);
            wins = -1;
            no = 0;
            wins = ((lane_value[r_1] == lane_value[r_1]) ? ((total[r_1] >= lane_value[r_1]) ? no : wins) : no);
            tickets = ticket;
            lane_value[r_1] = ((wins < no) ? total[r_1] : lane_value[r_1]);
            lane_ticket[r_1] = ((wins < no) ? tickets : lane_ticket[r_1]);
          }
        }
        n_r = tile_rows;
        for (long r_2 = 0; r_2 < n_r; ++r_2)
        {
          last = (int) ((count - 1) * 16);
          lane_number = (int16) (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
          fold_value = lane_value[r_2];
          fold_offset = lane_ticket[r_2];
          last_start = last;
          fold_offset = ((fold_offset * 16 < last_start) ? fold_offset * 16 : last_start) + lane_number;
          low_0 = fold_value.lo;
          low_1 = fold_offset.lo;
          high = fold_value.hi;
          high_0 = fold_offset.hi;
          wins_0 = -1;
          no_0 = 0;
          wins_0 = ((high_0 > low_1) ? ((low_0 == low_0) ? ((high >= low_0) ? no_0 : wins_0) : no_0) : ((high == high) ? ((low_0 >= high) ? wins_0 : no_0) : wins_0));
          folded = ((wins_0 < no_0) ? high : low_0);
          folded_0 = ((wins_0 < no_0) ? high_0 : low_1);
          low_2 = folded.lo;
          low_3 = folded_0.lo;
          high_1 = folded.hi;
          high_2 = folded_0.hi;
          wins_1 = -1;
          no_1 = 0;
          wins_1 = ((high_2 > low_3) ? ((low_2 == low_2) ? ((high_1 >= low_2) ? no_1 : wins_1) : no_1) : ((high_1 == high_1) ? ((low_2 >= high_1) ? wins_1 : no_1) : wins_1));
          folded_1 = ((wins_1 < no_1) ? high_1 : low_2);
          folded_2 = ((wins_1 < no_1) ? high_2 : low_3);
          low_4 = folded_1.lo;
          low_5 = folded_2.lo;
          high_3 = folded_1.hi;
          high_4 = folded_2.hi;
          wins_2 = -1;
          no_2 = 0;
          wins_2 = ((high_4 > low_5) ? ((low_4 == low_4) ? ((high_3 >= low_4) ? no_2 : wins_2) : no_2) : ((high_3 == high_3) ? ((low_4 >= high_3) ? wins_2 : no_2) : wins_2));
          folded_3 = ((wins_2 < no_2) ? high_3 : low_4);
          folded_4 = ((wins_2 < no_2) ? high_4 : low_5);
          low_6 = folded_3.s0;
          low_7 = folded_4.s0;
          high_5 = folded_3.s1;
          high_6 = folded_4.s1;
          wins_3 = ((high_6 > low_7) ? low_6 == low_6 && !(high_5 >= low_6) : !(high_5 == high_5) || low_6 >= high_5);
          folded_5 = (wins_3 ? high_5 : low_6);
          folded_6 = (wins_3 ? high_6 : low_7);
          place = first * 16 + folded_6;
          j_0 = ((place < ((m < 0) ? 0L : m) - 1) ? place : ((m < 0) ? 0L : m) - 1);
          winner_value = folded_5;
          winner_index = j_0;
          winner_found = true;
          argred_argmin_step_float32_int64(best_value[r_2], best_index[r_2], best_found[r_2], winner_value, winner_index, winner_found, &(best_value[r_2]), &(best_index[r_2]), &(best_found[r_2]));
        }
      }
      is_partial = (int) (1 < parts);
      if (is_partial > 0)
      {
        n_r_0 = tile_rows;
        for (long r_3 = 0; r_3 < n_r_0; ++r_3)
        {
          slot = (low + r_3) * parts + part;
          partial_value[slot] = best_value[r_3];
          partial_index[slot] = best_index[r_3];
          partial_found[slot] = best_found[r_3];
        }
      }
      is_whole = (int) (parts < 2);
      if (is_whole > 0)
      {
        n_r_1 = tile_rows;
        for (long r_4 = 0; r_4 < n_r_1; ++r_4)
        {
          i_1 = low + r_4;
          index[i_1 + index_start] = best_index[r_4];
        }
      }
    }
  }
}

__kernel void __attribute__ ((reqd_work_group_size(1, 1, 1))) nearest_sqeuclidean_0(__global long *__restrict__ index, long const parts, long const rows, long const row_share, long const index_start, __global char const *__restrict__ partial_found, __global long const *__restrict__ partial_index, __global float const *__restrict__ partial_value)
{
  char best_found_0;
  long best_index_0;
  float best_value_0;
  long first_row;
  long i_2;
  long n_part;
  long n_row_step;
  long row;
  long row_count;

  first_row = gid(0) * row_share;
  row_count = ((((row_share < rows - first_row) ? row_share : rows - first_row) < 0) ? 0L : ((row_share < rows - first_row) ? row_share : rows - first_row));
  n_row_step = row_count;
  for (long row_step = 0; row_step < n_row_step; ++row_step)
  {
    row = first_row + row_step;
    best_value_0 = INFINITY;
    best_index_0 = -1L;
    best_found_0 = false;
    n_part = parts;
    for (long part_0 = 0; part_0 < n_part; ++part_0)
      argred_argmin_step_float32_int64(best_value_0, best_index_0, best_found_0, partial_value[row * parts + part_0], partial_index[row * parts + part_0], partial_found[row * parts + part_0], &(best_value_0), &(best_index_0), &(best_found_0));
    i_2 = row;
    index[i_2 + index_start] = best_index_0;
  }
}
