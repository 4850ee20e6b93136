// Program 1 of 6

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

__kernel void __attribute__ ((reqd_work_group_size(32, 1, 1))) preshuffle(__global uint const *__restrict__ source, __global uint *__restrict__ blocks, long const m, long const d, long const source_start, long const source_stride0, long const source_stride1)
{
  long b_0;
  int has_row;
  long j_0;
  long k_0;
  long k_length;
  long lane_0;
  long lane_length;
  long n_row_turn;
  long outer;
  long outer_0;
  long row;
  long rows;
  long worker;

  worker = gid(0) * 32 + lid(0);
  rows = ((d > 0) ? ((1 + loopy_floor_div_pos_b_int64(m - 1, 32) < 0) ? 0L : 1 + loopy_floor_div_pos_b_int64(m - 1, 32)) : 0L) * ((m > 0) ? ((d < 0) ? 0L : d) : 0L) * ((d > 0 && m > 0) ? 32 : 0);
  has_row = (int) (worker < rows);
  if (has_row > 0)
  {
    n_row_turn = (long) ((ulong) (rows - worker + 1023) / 1024UL);
    __attribute__((opencl_unroll_hint(1)))
    for (long row_turn = 0; row_turn < n_row_turn; ++row_turn)
    {
      row = worker + row_turn * 1024;
      lane_length = (long) (((d > 0 && m > 0) ? 32 : 0));
      outer = (long) ((ulong) (row) / (ulong) (lane_length));
      lane_0 = row - outer * lane_length;
      k_length = ((m > 0) ? ((d < 0) ? 0L : d) : 0L);
      outer_0 = (long) ((ulong) (outer) / (ulong) (k_length));
      k_0 = outer - outer_0 * k_length;
      b_0 = outer_0;
      j_0 = ((32 * b_0 + lane_0 < m) ? 32 * b_0 + lane_0 : m - 1);
      blocks[32 * d * b_0 + 32 * k_0 + lane_0] = source[source_start + source_stride0 * j_0 + source_stride1 * k_0];
    }
  }
}

// Program 2 of 6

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

__kernel void __attribute__ ((reqd_work_group_size(32, 1, 1))) nearest_sqeuclidean(__global float const *__restrict__ points, __global float const *__restrict__ centers, __global long *__restrict__ index, __global float *__restrict__ value, long const inner, long const length, int const parts_0, int const team_bits, int const row_bits, long const rows, int const workers, int const part_groups, long const pieces, long const tiles_0, long const turns, long const rows_per_turn, long const index_start, long const points_start, long const points_stride0, long const value_start, __global char *__restrict__ partial_found, __global long *__restrict__ partial_index, __global float *__restrict__ partial_value)
{
  float best_0;
  char best_found[2];
  char best_found_0;
  long best_index[2];
  long best_index_0;
  float best_value[2];
  float best_value_0;
  long block[1];
  long block_lane[1];
  float4 centers_tile[1];
  int count;
  int cursor;
  int first_row;
  int first_tile;
  int has_partner;
  int has_rows;
  int high;
  long i_1;
  long i_start[2];
  int is_leader;
  int is_partial;
  int is_whole;
  int item_0;
  long j_0;
  long j_start[1];
  long k_0;
  int lane_ticket[2];
  float lane_value[2];
  int last;
  int level_0;
  int low;
  long low_0;
  long n_level;
  long n_piece;
  long n_r;
  long n_step;
  long n_turn;
  int offsets[1];
  int part;
  int partner;
  float points_tile[2];
  int remaining;
  long row;
  int row_ticket[2];
  float row_value[2];
  __local char shared_found[32];
  __local long shared_index[32];
  __local float shared_value[32];
  long slot;
  long start;
  int ticket;
  long tile;
  long tile_rows;
  float4 total[2];
  float values[8];
  int vectors;
  char winner_found;
  long winner_index;
  float winner_value;
  char wins;
  int worker;

  item_0 = (int) (lid(0));
  high = item_0 >> team_bits;
  low = item_0 - (high << team_bits);
  part = (int) ((uint) (gid(0)) / (uint) (((part_groups < 1) ? 1 : part_groups)));
  worker = (part << team_bits) + low;
  first_tile = (int) (gid(0) - part * part_groups);
  first_row = (first_tile << row_bits) + high;
  n_turn = ((part < parts_0 && gid(0) - part * part_groups < tiles_0) ? turns : 0L);
  __attribute__((opencl_unroll_hint(1)))
  for (long turn = 0; turn < n_turn; ++turn)
  {
    row = first_row + turn * rows_per_turn;
    tile = ((row < rows - 1) ? row : rows - 1);
    low_0 = tile * 2;
    tile_rows = ((2 < inner - low_0) ? 2L : inner - low_0);
    for (long r = 0; r <= 1; ++r)
    {
      best_value[r] = INFINITY;
      best_index[r] = -1L;
      best_found[r] = false;
    }
    has_rows = (int) (row < rows);
    if (has_rows > 0)
    {
      n_piece = pieces;
      __attribute__((opencl_unroll_hint(1)))
      for (long piece = 0; piece < n_piece; ++piece)
      {
        start = piece * 1073741824;
        count = (int) (((length - start < 1073741824) ? length - start : 1073741824L));
        vectors = (int) ((uint) (count + 3) / 4U);
        cursor = worker;
        last = vectors - 1;
        __attribute__((opencl_unroll_hint))
        for (long r_0 = 0; r_0 <= 1; ++r_0)
        {
          lane_value[r_0] = INFINITY;
          lane_ticket[r_0] = ((cursor < last) ? cursor : last) * 4;
        }
        n_step = (long) ((int) ((uint) (vectors + workers - 1) / (uint) (workers)));
        __attribute__((opencl_unroll_hint(1)))
        for (long step = 0; step < n_step; ++step)
        {
          offsets[0] = ((cursor < last) ? cursor : last) * 4;
          cursor = cursor + workers;
          __attribute__((opencl_unroll_hint))
          for (long i_slot = 0; i_slot <= 1; ++i_slot)
            i_start[i_slot] = low_0 + ((i_slot < tile_rows - 1) ? i_slot : tile_rows - 1);
          j_start[0] = start + offsets[0];
          block[0] = j_start[0] >> 5;
          block_lane[0] = j_start[0] & 31;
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
            centers_tile[0] = as_float4(*(__global uint4 const *) (&(centers[96 * block[0] + 32 * k_0 + block_lane[0]])));
            __attribute__((opencl_unroll_hint))
            for (long i_slot_2 = 0; i_slot_2 <= 1; ++i_slot_2)
              total[i_slot_2] = total[i_slot_2] + (points_tile[i_slot_2] - centers_tile[0]) * (points_tile[i_slot_2] - centers_tile[0]);
          }
          __attribute__((opencl_unroll_hint))
          for (long i_slot_3 = 0; i_slot_3 <= 1; ++i_slot_3)
          {
            values[4 * i_slot_3] = total[i_slot_3].s0;
            values[1 + 4 * i_slot_3] = total[i_slot_3].s1;
            values[2 + 4 * i_slot_3] = total[i_slot_3].s2;
            values[3 + 4 * i_slot_3] = total[i_slot_3].s3;
          }
          __attribute__((opencl_unroll_hint))
          for (long r_1 = 0; r_1 <= 1; ++r_1)
          {
            __attribute__((opencl_unroll_hint))
            for (long lane_3 = 0; lane_3 <= 3; ++lane_3)
            {
              ticket = (int) (offsets[0] + lane_3);
              wins = lane_value[r_1] == lane_value[r_1] && !(values[lane_3 + 4 * r_1] >= lane_value[r_1]);
              lane_value[r_1] = (wins ? values[lane_3 + 4 * r_1] : lane_value[r_1]);
              lane_ticket[r_1] = (wins ? ticket : lane_ticket[r_1]);
            }
          }
        }
        __attribute__((opencl_unroll_hint))
        for (long r_2 = 0; r_2 <= 1; ++r_2)
        {
          row_value[r_2] = lane_value[r_2];
          row_ticket[r_2] = lane_ticket[r_2];
        }
        n_r = tile_rows;
        __attribute__((opencl_unroll_hint(1)))
        for (long r_3 = 0; r_3 < n_r; ++r_3)
        {
          j_0 = start + ((row_ticket[r_3] < count - 1) ? row_ticket[r_3] : count - 1);
          winner_value = row_value[r_3];
          winner_index = j_0;
          winner_found = true;
          argred_argmin_step_float32_int64(best_value[r_3], best_index[r_3], best_found[r_3], winner_value, winner_index, winner_found, &(best_value[r_3]), &(best_index[r_3]), &(best_found[r_3]));
        }
      }
    }
    __attribute__((opencl_unroll_hint(1)))
    for (long r_4 = 0; r_4 <= 1; ++r_4)
    {
      best_value_0 = best_value[r_4];
      best_index_0 = best_index[r_4];
      best_found_0 = best_found[r_4];
      n_level = (long) (team_bits);
      __attribute__((opencl_unroll_hint(1)))
      for (long level = 0; level < n_level; ++level)
      {
        level_0 = (int) (level);
        remaining = 1 << (team_bits - 1 - level_0);
        shared_value[item_0] = best_value_0;
        shared_index[item_0] = best_index_0;
        shared_found[item_0] = best_found_0;
        has_partner = (int) (low < remaining);
        barrier(CLK_LOCAL_MEM_FENCE) /* for shared_found (keep_0 depends on set_shared_found) */;
        if (has_partner > 0)
        {
          partner = item_0 + remaining;
          argred_argmin_step_float32_int64(best_value_0, best_index_0, best_found_0, shared_value[partner], shared_index[partner], shared_found[partner], &(best_value_0), &(best_index_0), &(best_found_0));
        }
        barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet */;
      }
      is_leader = (int) (row < rows && r_4 < tile_rows && low < 1);
      if (is_leader > 0)
      {
        i_1 = low_0 + r_4;
        is_partial = (int) (1 < parts_0);
        if (is_partial > 0)
        {
          slot = (low_0 + r_4) * parts_0 + part;
          partial_value[slot] = best_value_0;
          partial_index[slot] = best_index_0;
          partial_found[slot] = best_found_0;
        }
        is_whole = (int) (parts_0 < 2);
        if (is_whole > 0)
        {
          best_0 = best_value_0;
          index[i_1 + index_start] = best_index_0;
          value[i_1 + value_start] = best_0;
        }
      }
      barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_0 */;
    }
    barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_1 */;
  }
}

__kernel void __attribute__ ((reqd_work_group_size(32, 1, 1))) nearest_sqeuclidean_0(__global long *__restrict__ index, __global float *__restrict__ value, long const inner, int const parts_0, int const team_bits_0, int const row_bits_0, int const workers_0, long const tiles_1, long const turns_0, long const rows_per_turn_0, long const index_start, long const value_start, __global char const *__restrict__ partial_found, __global long const *__restrict__ partial_index, __global float const *__restrict__ partial_value)
{
  float best_1;
  char best_found_1;
  long best_index_1;
  float best_value_1;
  int first_row_0;
  int first_tile_0;
  int has_partner_0;
  int has_row;
  int high_0;
  long i_2;
  int is_leader_0;
  int item_2;
  int level_2;
  int low_1;
  long n_level_0;
  long n_turn_0;
  long n_turn_1;
  int part_0;
  int partner_0;
  int remaining_0;
  long row_0;
  __local char shared_found_0[32];
  __local long shared_index_0[32];
  __local float shared_value_0[32];

  item_2 = (int) (lid(0));
  high_0 = item_2 >> team_bits_0;
  low_1 = item_2 - (high_0 << team_bits_0);
  first_tile_0 = (int) (gid(0));
  first_row_0 = (first_tile_0 << row_bits_0) + high_0;
  n_turn_0 = ((1 < parts_0 && gid(0) < tiles_1) ? turns_0 : 0L);
  __attribute__((opencl_unroll_hint(1)))
  for (long turn_0 = 0; turn_0 < n_turn_0; ++turn_0)
  {
    row_0 = first_row_0 + turn_0 * rows_per_turn_0;
    best_value_1 = INFINITY;
    best_index_1 = -1L;
    best_found_1 = false;
    has_row = (int) (row_0 < inner);
    if (has_row > 0)
    {
      n_turn_1 = (long) ((int) ((uint) (parts_0 + workers_0 - 1) / (uint) (workers_0)));
      __attribute__((opencl_unroll_hint(4)))
      for (long turn_1 = 0; turn_1 < n_turn_1; ++turn_1)
      {
        part_0 = (int) (((low_1 + turn_1 * workers_0 < parts_0 - 1) ? low_1 + turn_1 * workers_0 : (long) (parts_0 - 1)));
        argred_argmin_step_float32_int64(best_value_1, best_index_1, best_found_1, partial_value[row_0 * parts_0 + part_0], partial_index[row_0 * parts_0 + part_0], partial_found[row_0 * parts_0 + part_0], &(best_value_1), &(best_index_1), &(best_found_1));
      }
    }
    n_level_0 = (long) (team_bits_0);
    __attribute__((opencl_unroll_hint(1)))
    for (long level_1 = 0; level_1 < n_level_0; ++level_1)
    {
      level_2 = (int) (level_1);
      remaining_0 = 1 << (team_bits_0 - 1 - level_2);
      shared_value_0[item_2] = best_value_1;
      shared_index_0[item_2] = best_index_1;
      shared_found_0[item_2] = best_found_1;
      has_partner_0 = (int) (low_1 < remaining_0);
      barrier(CLK_LOCAL_MEM_FENCE) /* for shared_found_0 (keep_2 depends on set_shared_found_0) */;
      if (has_partner_0 > 0)
      {
        partner_0 = item_2 + remaining_0;
        argred_argmin_step_float32_int64(best_value_1, best_index_1, best_found_1, shared_value_0[partner_0], shared_index_0[partner_0], shared_found_0[partner_0], &(best_value_1), &(best_index_1), &(best_found_1));
      }
      barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_2 */;
    }
    is_leader_0 = (int) (row_0 < inner && low_1 < 1);
    if (is_leader_0 > 0)
    {
      i_2 = row_0;
      best_1 = best_value_1;
      index[i_2 + index_start] = best_index_1;
      value[i_2 + value_start] = best_1;
    }
    barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_3 */;
  }
}

// Program 3 of 6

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

__kernel void __attribute__ ((reqd_work_group_size(32, 1, 1))) nearest_prepare(long const n, __global int *__restrict__ new_count, __global int *__restrict__ last_count, long const wanted, __global float const *__restrict__ points, long const points_start, long const points_stride0, __global float *__restrict__ origin)
{
  float end;
  float end_0;
  float end_1;
  float end_2;
  float end_3;
  float end_4;
  float end_5;
  float end_6;
  int has_k;
  int is_first;
  long k;
  float median;
  float median_0;
  float median_1;
  float median_2;
  long n_k_turn;
  long row;
  float sample[9];
  float upper;
  float upper_0;
  float upper_1;
  float upper_2;
  float value;

  is_first = (int) (lid(0) < 1);
  if (is_first > 0)
  {
    new_count[0] = 0;
    last_count[0] = 0;
  }
  has_k = (int) (lid(0) < wanted);
  if (has_k > 0)
  {
    n_k_turn = (long) ((ulong) (wanted - lid(0) + 31) / 32UL);
    __attribute__((opencl_unroll_hint(1)))
    for (long k_turn = 0; k_turn < n_k_turn; ++k_turn)
    {
      k = lid(0) + k_turn * 32;
      __attribute__((opencl_unroll_hint(1)))
      for (long s = 0; s <= 8; ++s)
      {
        row = (long) ((ulong) (s * n) / 9UL);
        value = points[points_start + row * points_stride0 + k];
        sample[s] = ((-INFINITY < value && value < INFINITY) ? value : 0.0f);
      }
      end = ((sample[0] < sample[3]) ? sample[0] : sample[3]);
      end_0 = ((sample[0] < sample[3]) ? sample[3] : sample[0]);
      upper = ((end_0 < sample[6]) ? end_0 : sample[6]);
      median = ((end < upper) ? upper : end);
      end_1 = ((sample[1] < sample[4]) ? sample[1] : sample[4]);
      end_2 = ((sample[1] < sample[4]) ? sample[4] : sample[1]);
      upper_0 = ((end_2 < sample[7]) ? end_2 : sample[7]);
      median_0 = ((end_1 < upper_0) ? upper_0 : end_1);
      end_3 = ((sample[2] < sample[5]) ? sample[2] : sample[5]);
      end_4 = ((sample[2] < sample[5]) ? sample[5] : sample[2]);
      upper_1 = ((end_4 < sample[8]) ? end_4 : sample[8]);
      median_1 = ((end_3 < upper_1) ? upper_1 : end_3);
      end_5 = ((median < median_0) ? median : median_0);
      end_6 = ((median < median_0) ? median_0 : median);
      upper_2 = ((end_6 < median_1) ? end_6 : median_1);
      median_2 = ((end_5 < upper_2) ? upper_2 : end_5);
      origin[k] = median_2;
    }
  }
}

// Program 4 of 6

#define lid(N) ((long) get_local_id(N))
#define gid(N) ((long) get_group_id(N))
#if __OPENCL_C_VERSION__ < 120
#pragma OPENCL EXTENSION cl_khr_fp64: enable
#endif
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

__kernel void __attribute__ ((reqd_work_group_size(32, 1, 1))) nearest_check(long const groups, __global int const *__restrict__ flag_count, int const only_flagged, long const n, long const run, long const batch, long const jobs, long const most_parts, __global int const *__restrict__ flags, long const own_offset, long const kept, long const pitch, __global float const *__restrict__ scores, __global long const *__restrict__ indices, long const d, __global float const *__restrict__ points, long const points_start, long const points_stride0, __global float const *__restrict__ centers, long const centers_start, long const centers_stride0, __global long *__restrict__ index, long const index_start, long const index_stride0, int const wants_value, __global float *__restrict__ value, long const value_start, long const value_stride0, __global int *__restrict__ new_count, __global int *__restrict__ new_flags)
{
  long batches;
  long center;
  double coordinates;
  double coordinates_0;
  long count;
  int doubtful[1];
  int doubts;
  int enters;
  long entry;
  long first;
  int has_doubts;
  int has_piece;
  int is_listed;
  char is_proven;
  int is_tiny;
  double key;
  double keys[1];
  long n_k;
  long n_part;
  long n_piece_turn;
  long n_place;
  long n_turn;
  long n_turn_0;
  long number;
  long own;
  long parts;
  long piece;
  int place_0;
  long row;
  long runs;
  double score;
  double total;
  int wants_value_0;
  long winners[1];
  long worker;
  double worst;
  long worst_0;

  count = ((0 < only_flagged) ? (long) (flag_count[0]) : n);
  runs = (long) ((ulong) (count + run - 1) / (ulong) (run));
  worker = gid(0) * 32 + lid(0);
  has_piece = (int) (worker < runs);
  if (has_piece > 0)
  {
    n_piece_turn = (long) ((ulong) (runs - worker + groups * 32 - 1) / (ulong) (groups * 32));
    __attribute__((opencl_unroll_hint(1)))
    for (long piece_turn = 0; piece_turn < n_piece_turn; ++piece_turn)
    {
      piece = worker + piece_turn * groups * 32;
      first = piece * run;
      batches = (long) ((ulong) (count + batch - 1) / (ulong) (batch));
      parts = (((((long) ((ulong) (jobs) / (ulong) (((batches < 1) ? 1L : batches))) < most_parts) ? (long) ((ulong) (jobs) / (ulong) (((batches < 1) ? 1L : batches))) : most_parts) < 1) ? 1L : (((long) ((ulong) (jobs) / (ulong) (((batches < 1) ? 1L : batches))) < most_parts) ? (long) ((ulong) (jobs) / (ulong) (((batches < 1) ? 1L : batches))) : most_parts));
      doubts = 0;
      n_turn = ((count - first < run) ? count - first : run);
      __attribute__((opencl_unroll_hint(1)))
      for (long turn = 0; turn < n_turn; ++turn)
      {
        number = first + turn;
        row = ((0 < only_flagged) ? (long) (flags[number]) : number);
        own = row + own_offset;
        keys[0] = (double) (INFINITY);
        winners[0] = -1L;
        n_part = parts;
        __attribute__((opencl_unroll_hint(1)))
        for (long part = 0; part < n_part; ++part)
        {
          n_place = kept;
          __attribute__((opencl_unroll_hint(1)))
          for (long place = 0; place < n_place; ++place)
          {
            entry = (part * count + number) * pitch + place;
            score = (double) (scores[entry]);
            center = indices[entry];
            is_listed = (int) (-1 < center && center != own);
            if (is_listed > 0)
            {
              enters = (int) (-1 < center && (winners[0] < 0 || ((center > winners[0]) ? keys[0] == keys[0] && !(score >= keys[0]) : !(score == score) || keys[0] >= score)));
              if (enters > 0)
              {
                keys[0] = score;
                winners[0] = center;
              }
            }
          }
        }
        is_proven = keys[0] != INFINITY;
        is_tiny = (int) (keys[0] < 7.888609052210118e-31f);
        if (is_tiny > 0)
        {
          total = 0.0;
          n_k = d;
          __attribute__((opencl_unroll_hint(4)))
          for (long k = 0; k < n_k; ++k)
          {
            coordinates = (double) (points[points_start + row * points_stride0 + k]);
            coordinates_0 = (double) (centers[centers_start + winners[0] * centers_stride0 + k]);
            total = total + (coordinates - coordinates_0) * (coordinates - coordinates_0);
          }
          key = total;
          is_proven = key == 0.0;
        }
        worst = keys[0];
        worst_0 = winners[0];
        index[index_start + row * index_stride0] = worst_0;
        wants_value_0 = (int) (0 < wants_value);
        if (wants_value_0 > 0)
          value[value_start + row * value_stride0] = (float) (worst);
        doubtful[doubts] = (int) (row);
        doubts = doubts + (is_proven ? 0 : 1);
      }
      has_doubts = (int) (0 < doubts);
      if (has_doubts > 0)
      {
        place_0 = atomic_add(&(new_count[0]), doubts);
        n_turn_0 = (long) (doubts);
        __attribute__((opencl_unroll_hint(1)))
        for (long turn_0 = 0; turn_0 < n_turn_0; ++turn_0)
          new_flags[turn_0 + place_0] = doubtful[turn_0];
      }
    }
  }
}

// Program 5 of 6

#define lid(N) ((long) get_local_id(N))
#define gid(N) ((long) get_group_id(N))
#if __OPENCL_C_VERSION__ < 120
#pragma OPENCL EXTENSION cl_khr_fp64: enable
#endif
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

__kernel void __attribute__ ((reqd_work_group_size(32, 1, 1))) nearest_gpusweep(long const groups, __global int const *__restrict__ flag_count, int const only_flagged, long const n, long const batch, long const jobs, long const most_parts, long const m, __global int const *__restrict__ flags, __global double *__restrict__ scores, __global long *__restrict__ indices, long const pitch, long const kept, long const d, __global float const *__restrict__ points, long const points_start, long const points_stride0, __global float const *__restrict__ centers, long const centers_start, long const centers_stride0, long const levels)
{
  long batches;
  long below;
  double4 c;
  long center;
  long child;
  int column;
  long count;
  int count_0;
  __local double4 cs[128];
  int enters;
  double4 fetched;
  double4 fetched_0;
  long first;
  long first_center;
  long first_entry;
  long first_point;
  int has_point;
  int has_point_0;
  int item_0;
  long job;
  long k;
  long k_0;
  long k_1;
  long left;
  int line;
  long n_centers;
  long n_level;
  long n_place;
  long n_points;
  long n_quad;
  long n_r;
  long n_stage;
  long n_t;
  long n_turn;
  double4 own_xs[8];
  int owns_center;
  int owns_center_0;
  long part;
  long parts;
  long place_0;
  long right;
  long row;
  double score;
  long share;
  long skipped;
  long slot;
  __local double tile[1024];
  long tiles;
  double totals[32];
  double value;
  double value_0;
  long wanted;
  long wanted_0;
  double worst;
  long worst_index;
  __local double4 xs[128];

  count = ((0 < only_flagged) ? (long) (flag_count[0]) : n);
  batches = (long) ((ulong) (count + batch - 1) / (ulong) (batch));
  parts = (((((long) ((ulong) (jobs) / (ulong) (((batches < 1) ? 1L : batches))) < most_parts) ? (long) ((ulong) (jobs) / (ulong) (((batches < 1) ? 1L : batches))) : most_parts) < 1) ? 1L : (((long) ((ulong) (jobs) / (ulong) (((batches < 1) ? 1L : batches))) < most_parts) ? (long) ((ulong) (jobs) / (ulong) (((batches < 1) ? 1L : batches))) : most_parts));
  share = (long) ((ulong) (m + parts * 32 - 1) / (ulong) (parts * 32)) * 32;
  n_turn = (long) ((ulong) (((batches * parts - gid(0) < 0) ? 0L : batches * parts - gid(0)) + groups - 1) / (ulong) (groups));
  __attribute__((opencl_unroll_hint(1)))
  for (long turn = 0; turn < n_turn; ++turn)
  {
    job = gid(0) + turn * groups;
    part = (long) ((ulong) (job) / (ulong) (batches));
    first_point = (job - part * batches) * batch;
    first_center = part * share;
    slot = part * count + first_point;
    n_points = ((count - first_point < batch) ? count - first_point : batch);
    n_centers = ((((m - first_center < share) ? m - first_center : share) < 0) ? 0L : ((m - first_center < share) ? m - first_center : share));
    item_0 = (int) (lid(0));
    line = (int) ((uint) (item_0) / 4U);
    column = item_0 - line * 4;
    row = ((0 < only_flagged) ? (long) (flags[first_point + ((item_0 < n_points - 1) ? (long) (item_0) : n_points - 1)]) : first_point + ((item_0 < n_points - 1) ? (long) (item_0) : n_points - 1));
    first_entry = (slot + item_0) * pitch;
    has_point = (int) (item_0 < n_points);
    if (has_point > 0)
    {
      n_place = kept;
      __attribute__((opencl_unroll_hint(1)))
      for (long place = 0; place < n_place; ++place)
      {
        scores[place + first_entry] = (double) (INFINITY);
        indices[place + first_entry] = -1L;
      }
    }
    tiles = (long) ((ulong) (n_centers + 31) / 32UL);
    n_t = tiles;
    __attribute__((opencl_unroll_hint(1)))
    for (long t = 0; t < n_t; ++t)
    {
      skipped = t * 32;
      first = first_center + skipped;
      count_0 = (int) (((n_centers - skipped < 32) ? n_centers - skipped : 32L));
      center = first + ((item_0 < count_0 - 1) ? item_0 : count_0 - 1);
      __attribute__((opencl_unroll_hint))
      for (long r = 0; r <= 3; ++r)
      {
        __attribute__((opencl_unroll_hint))
        for (long s = 0; s <= 7; ++s)
          totals[s + 8 * r] = 0.0;
      }
      n_stage = (long) ((ulong) (d + 15) / 16UL);
      __attribute__((opencl_unroll_hint(1)))
      for (long stage = 0; stage < n_stage; ++stage)
      {
        k = stage * 16;
        __attribute__((opencl_unroll_hint))
        for (long quad = 0; quad <= 3; ++quad)
        {
          wanted = k + quad * 4;
          k_0 = ((wanted < d - 1) ? wanted : d - 1);
          value = (double) (points[points_start + row * points_stride0 + k_0]);
          value = ((wanted < d) ? value : 0.0);
          fetched.s0 = value;
          wanted = k + quad * 4 + 1;
          k_0 = ((wanted < d - 1) ? wanted : d - 1);
          value = (double) (points[points_start + row * points_stride0 + k_0]);
          value = ((wanted < d) ? value : 0.0);
          fetched.s1 = value;
          wanted = k + quad * 4 + 2;
          k_0 = ((wanted < d - 1) ? wanted : d - 1);
          value = (double) (points[points_start + row * points_stride0 + k_0]);
          value = ((wanted < d) ? value : 0.0);
          fetched.s2 = value;
          wanted = k + quad * 4 + 3;
          k_0 = ((wanted < d - 1) ? wanted : d - 1);
          value = (double) (points[points_start + row * points_stride0 + k_0]);
          value = ((wanted < d) ? value : 0.0);
          fetched.s3 = value;
          xs[32 * quad + item_0] = fetched;
        }
        owns_center = (int) (item_0 < 32);
        if (owns_center > 0)
        {
          __attribute__((opencl_unroll_hint))
          for (long quad_0 = 0; quad_0 <= 3; ++quad_0)
          {
            wanted_0 = k + quad_0 * 4;
            k_1 = ((wanted_0 < d - 1) ? wanted_0 : d - 1);
            value_0 = (double) (centers[centers_start + center * centers_stride0 + k_1]);
            value_0 = ((wanted_0 < d) ? value_0 : 0.0);
            fetched_0.s0 = value_0;
            wanted_0 = k + quad_0 * 4 + 1;
            k_1 = ((wanted_0 < d - 1) ? wanted_0 : d - 1);
            value_0 = (double) (centers[centers_start + center * centers_stride0 + k_1]);
            value_0 = ((wanted_0 < d) ? value_0 : 0.0);
            fetched_0.s1 = value_0;
            wanted_0 = k + quad_0 * 4 + 2;
            k_1 = ((wanted_0 < d - 1) ? wanted_0 : d - 1);
            value_0 = (double) (centers[centers_start + center * centers_stride0 + k_1]);
            value_0 = ((wanted_0 < d) ? value_0 : 0.0);
            fetched_0.s2 = value_0;
            wanted_0 = k + quad_0 * 4 + 3;
            k_1 = ((wanted_0 < d - 1) ? wanted_0 : d - 1);
            value_0 = (double) (centers[centers_start + center * centers_stride0 + k_1]);
            value_0 = ((wanted_0 < d) ? value_0 : 0.0);
            fetched_0.s3 = value_0;
            cs[32 * quad_0 + item_0] = fetched_0;
          }
        }
        barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet */;
        n_quad = (((long) ((ulong) (d - k + 3) / 4UL) < 4) ? (long) ((ulong) (d - k + 3) / 4UL) : 4L);
        __attribute__((opencl_unroll_hint(1)))
        for (long quad_1 = 0; quad_1 < n_quad; ++quad_1)
        {
          __attribute__((opencl_unroll_hint))
          for (long s_0 = 0; s_0 <= 7; ++s_0)
            own_xs[s_0] = xs[4 * s_0 + 32 * quad_1 + column];
          __attribute__((opencl_unroll_hint))
          for (long r_0 = 0; r_0 <= 3; ++r_0)
          {
            c = cs[r_0 + 32 * quad_1 + 4 * line];
            __attribute__((opencl_unroll_hint))
            for (long s_1 = 0; s_1 <= 7; ++s_1)
            {
              totals[s_1 + 8 * r_0] = totals[s_1 + 8 * r_0] + (own_xs[s_1].s0 - c.s0) * (own_xs[s_1].s0 - c.s0);
              totals[s_1 + 8 * r_0] = totals[s_1 + 8 * r_0] + (own_xs[s_1].s1 - c.s1) * (own_xs[s_1].s1 - c.s1);
              totals[s_1 + 8 * r_0] = totals[s_1 + 8 * r_0] + (own_xs[s_1].s2 - c.s2) * (own_xs[s_1].s2 - c.s2);
              totals[s_1 + 8 * r_0] = totals[s_1 + 8 * r_0] + (own_xs[s_1].s3 - c.s3) * (own_xs[s_1].s3 - c.s3);
            }
          }
        }
        barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_0 */;
      }
      __attribute__((opencl_unroll_hint))
      for (long r_1 = 0; r_1 <= 3; ++r_1)
      {
        __attribute__((opencl_unroll_hint))
        for (long s_2 = 0; s_2 <= 7; ++s_2)
          tile[4 * s_2 + 32 * r_1 + column + 128 * line] = totals[s_2 + 8 * r_1];
      }
      owns_center_0 = (int) (item_0 < 32);
      if (owns_center_0 > 0)
      {
      }
      barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_1 */;
      has_point_0 = (int) (item_0 < n_points);
      if (has_point_0 > 0)
      {
        worst = scores[first_entry];
        worst_index = indices[first_entry];
        n_r = (long) (count_0);
        __attribute__((opencl_unroll_hint(1)))
        for (long r_2 = 0; r_2 < n_r; ++r_2)
        {
          score = tile[32 * r_2 + item_0];
          enters = (int) (-1 < first + r_2 && (worst_index < 0 || ((first + r_2 > worst_index) ? worst == worst && !(score >= worst) : !(score == score) || worst >= score)));
          if (enters > 0)
          {
            place_0 = 0L;
            n_level = levels;
            __attribute__((opencl_unroll_hint(1)))
            for (long level = 0; level < n_level; ++level)
            {
              left = ((2 * place_0 + 1 < kept - 1) ? 2 * place_0 + 1 : kept - 1);
              right = ((2 * place_0 + 2 < kept - 1) ? 2 * place_0 + 2 : kept - 1);
              child = left + ((-1 < indices[first_entry + left] && (indices[first_entry + right] < 0 || ((indices[first_entry + left] > indices[first_entry + right]) ? scores[first_entry + right] == scores[first_entry + right] && !(scores[first_entry + left] >= scores[first_entry + right]) : !(scores[first_entry + left] == scores[first_entry + left]) || scores[first_entry + right] >= scores[first_entry + left]))) ? 1 : 0) * (right - left);
              below = place_0 + ((2 * place_0 + 1 < kept && -1 < first + r_2 && (indices[child + first_entry] < 0 || ((first + r_2 > indices[child + first_entry]) ? scores[child + first_entry] == scores[child + first_entry] && !(score >= scores[child + first_entry]) : !(score == score) || scores[child + first_entry] >= score))) ? 1 : 0) * (child - place_0);
              scores[first_entry + place_0] = scores[below + first_entry];
              indices[first_entry + place_0] = indices[below + first_entry];
              place_0 = below;
            }
            scores[first_entry + place_0] = score;
            indices[first_entry + place_0] = first + r_2;
            worst = scores[first_entry];
            worst_index = indices[first_entry];
          }
        }
      }
      barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_2 */;
    }
    barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_3 */;
  }
}

// Program 6 of 6

#define lid(N) ((long) get_local_id(N))
#define gid(N) ((long) get_group_id(N))
#if __OPENCL_C_VERSION__ < 120
#pragma OPENCL EXTENSION cl_khr_fp64: enable
#endif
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

__kernel void __attribute__ ((reqd_work_group_size(32, 1, 1))) nearest_check(long const groups, __global int const *__restrict__ flag_count, int const only_flagged, long const n, long const run, long const batch, long const jobs, long const most_parts, __global int const *__restrict__ flags, long const own_offset, long const kept, long const pitch, __global double const *__restrict__ scores, __global long const *__restrict__ indices, __global long *__restrict__ index, long const index_start, long const index_stride0, int const wants_value, __global float *__restrict__ value, long const value_start, long const value_stride0)
{
  long batches;
  long center;
  long count;
  int enters;
  long entry;
  long first;
  int has_piece;
  int is_listed;
  double keys[1];
  long n_part;
  long n_piece_turn;
  long n_place;
  long n_turn;
  long number;
  long own;
  long parts;
  long piece;
  long row;
  long runs;
  double score;
  int wants_value_0;
  long winners[1];
  long worker;
  double worst;
  long worst_0;

  count = ((0 < only_flagged) ? (long) (flag_count[0]) : n);
  runs = (long) ((ulong) (count + run - 1) / (ulong) (run));
  worker = gid(0) * 32 + lid(0);
  has_piece = (int) (worker < runs);
  if (has_piece > 0)
  {
    n_piece_turn = (long) ((ulong) (runs - worker + groups * 32 - 1) / (ulong) (groups * 32));
    __attribute__((opencl_unroll_hint(1)))
    for (long piece_turn = 0; piece_turn < n_piece_turn; ++piece_turn)
    {
      piece = worker + piece_turn * groups * 32;
      first = piece * run;
      batches = (long) ((ulong) (count + batch - 1) / (ulong) (batch));
      parts = (((((long) ((ulong) (jobs) / (ulong) (((batches < 1) ? 1L : batches))) < most_parts) ? (long) ((ulong) (jobs) / (ulong) (((batches < 1) ? 1L : batches))) : most_parts) < 1) ? 1L : (((long) ((ulong) (jobs) / (ulong) (((batches < 1) ? 1L : batches))) < most_parts) ? (long) ((ulong) (jobs) / (ulong) (((batches < 1) ? 1L : batches))) : most_parts));
      n_turn = ((count - first < run) ? count - first : run);
      __attribute__((opencl_unroll_hint(1)))
      for (long turn = 0; turn < n_turn; ++turn)
      {
        number = first + turn;
        row = ((0 < only_flagged) ? (long) (flags[number]) : number);
        own = row + own_offset;
        keys[0] = (double) (INFINITY);
        winners[0] = -1L;
        n_part = parts;
        __attribute__((opencl_unroll_hint(1)))
        for (long part = 0; part < n_part; ++part)
        {
          n_place = kept;
          __attribute__((opencl_unroll_hint(1)))
          for (long place = 0; place < n_place; ++place)
          {
            entry = (part * count + number) * pitch + place;
            score = scores[entry];
            center = indices[entry];
            is_listed = (int) (-1 < center && center != own);
            if (is_listed > 0)
            {
              enters = (int) (-1 < center && (winners[0] < 0 || ((center > winners[0]) ? keys[0] == keys[0] && !(score >= keys[0]) : !(score == score) || keys[0] >= score)));
              if (enters > 0)
              {
                keys[0] = score;
                winners[0] = center;
              }
            }
          }
        }
        worst = keys[0];
        worst_0 = winners[0];
        index[index_start + row * index_stride0] = worst_0;
        wants_value_0 = (int) (0 < wants_value);
        if (wants_value_0 > 0)
          value[value_start + row * value_stride0] = (float) (worst);
      }
    }
  }
}
