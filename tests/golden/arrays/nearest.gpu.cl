// Program 1 of 2

#define lid(N) ((long) get_local_id(N))
#define gid(N) ((long) get_group_id(N))
#if __OPENCL_C_VERSION__ < 120
#pragma OPENCL EXTENSION cl_khr_fp64: enable
#endif
#define LOOPY_CALL_WITH_INTEGER_TYPES(MACRO_NAME) \
    MACRO_NAME(int8, char) \
    MACRO_NAME(int16, short) \
    MACRO_NAME(int32, int) \
    MACRO_NAME(int64, long)
#define LOOPY_DEFINE_MOD(SUFFIX, TYPE) \
    static inline TYPE loopy_mod_##SUFFIX(TYPE a, TYPE b) \
    { \
        TYPE result = a%b; \
        if (result < 0 && b > 0) \
            result += b; \
        if (result > 0 && b < 0) \
            result = result + b; \
        return result; \
    }
LOOPY_CALL_WITH_INTEGER_TYPES(LOOPY_DEFINE_MOD)
#undef LOOPY_DEFINE_MOD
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

__kernel void __attribute__ ((reqd_work_group_size(32, 1, 1))) nearest_exactsweep(long const groups, __global int const *__restrict__ flag_count, int const only_flagged, long const n, long const batch, long const jobs, long const most_parts, long const least_parts, long const m, __global double *__restrict__ scores, __global long *__restrict__ indices, long const pitch, long const kept, long const d, __global int const *__restrict__ flags, __global float const *points, long const points_start, long const points_stride0, __global float const *centers, long const centers_start, long const centers_stride0, long const levels)
{
  long batches;
  long below;
  int buffer;
  long center;
  long center_0;
  double4 center_1;
  double4 center_2;
  long center_3;
  long child;
  long coming;
  long count;
  int enters;
  float4 fetched[1];
  float4 fetched_0[1];
  long first;
  long first_entry;
  long first_entry_0;
  long first_point;
  int has_one_row;
  int has_point;
  int has_point_0;
  int has_row;
  int has_row_0;
  int has_rows;
  int is_last;
  int is_ragged;
  int is_ragged_0;
  int is_ragged_1;
  int is_ragged_2;
  int item_0;
  long job;
  long k_0;
  long k_1;
  long k_2;
  long k_3;
  long k_4;
  long k_5;
  long k_6;
  long k_7;
  long k_8;
  double key;
  long left;
  int line;
  int low;
  int low_0;
  long n_column;
  long n_jobs;
  long n_level;
  long n_place;
  long n_point_turn;
  long n_point_turn_0;
  int n_points;
  long n_runs;
  long n_stage;
  long n_stages;
  long n_t;
  long n_turn;
  int part;
  long parts;
  long parts_0;
  int parts_1;
  long place_0;
  int point;
  int point_0;
  long right;
  long row;
  int seat;
  __local double4 stages[32];
  __local double4 stages_0[64];
  long starts[1];
  long starts_0[1];
  float stored[4];
  float stored_0[4];
  float stored_1[4];
  float stored_2[4];
  long tile;
  __local double tile_keys[576];
  double totals[16];
  double4 values[1];
  double4 values_0[1];
  double worst;
  long worst_index;
  double4 xs[4];
  double4 xs_0[1];

  count = ((0 < only_flagged) ? (long) (flag_count[0]) : n);
  batches = (long) ((ulong) (count + batch - 1) / (ulong) (batch));
  parts = (((((long) ((ulong) (jobs) / (ulong) (((batches < 1) ? 1L : batches))) < most_parts) ? (long) ((ulong) (jobs) / (ulong) (((batches < 1) ? 1L : batches))) : most_parts) < 1) ? 1L : (((long) ((ulong) (jobs) / (ulong) (((batches < 1) ? 1L : batches))) < most_parts) ? (long) ((ulong) (jobs) / (ulong) (((batches < 1) ? 1L : batches))) : most_parts));
  parts_0 = ((parts < least_parts) ? least_parts : parts);
  n_jobs = batches * parts_0;
  n_turn = (long) ((ulong) (((n_jobs - gid(0) < 0) ? 0L : n_jobs - gid(0)) + groups - 1) / (ulong) (groups));
  __attribute__((opencl_unroll_hint(1)))
  for (long turn = 0; turn < n_turn; ++turn)
  {
    job = gid(0) + turn * groups;
    part = (int) ((long) ((ulong) (job) / (ulong) (batches)));
    first_point = (job - part * batches) * 16;
    n_points = (int) (((count - first_point < 16) ? count - first_point : 16L));
    parts_1 = (int) (parts_0);
    item_0 = (int) (lid(0));
    low = item_0 - item_0;
    low_0 = item_0 - item_0;
    line = (int) ((uint) (item_0) / 8U);
    seat = item_0 - line * 8;
    n_runs = (long) ((ulong) ((((long) ((ulong) (m + 31) / 32UL) - part < 0) ? 0L : (long) ((ulong) (m + 31) / 32UL) - part) + parts_1 - 1) / (ulong) (parts_1));
    has_point = (int) (item_0 < n_points);
    if (has_point > 0)
    {
      n_point_turn = (long) ((int) ((uint) (n_points - item_0 + 31) / 32U));
      __attribute__((opencl_unroll_hint(1)))
      for (long point_turn = 0; point_turn < n_point_turn; ++point_turn)
      {
        point = (int) (item_0 + point_turn * 32);
        first_entry = ((first_point + point) * parts_1 + part) * pitch;
        n_place = kept;
        __attribute__((opencl_unroll_hint(1)))
        for (long place = 0; place < n_place; ++place)
        {
          scores[place + first_entry] = (double) (INFINITY);
          indices[place + first_entry] = -1L;
        }
      }
    }
    n_stages = (long) ((ulong) (d + 3) / 4UL);
    buffer = 0;
    coming = 0L;
    row = ((0 < only_flagged) ? (long) (flags[first_point + ((item_0 < n_points - 1) ? item_0 : n_points - 1)]) : first_point + ((item_0 < n_points - 1) ? item_0 : n_points - 1));
    starts[0] = points_start + row * points_stride0;
    center = (((coming * parts_1 + part) * 32 + item_0 < m - 1) ? (coming * parts_1 + part) * 32 + item_0 : m - 1);
    starts_0[0] = centers_start + center * centers_stride0;
    k_0 = (long) (low * 4);
    stored[0] = points[starts[0] + ((k_0 < d - 1) ? k_0 : d - 1)];
    stored[1] = points[starts[0] + ((k_0 + 1 < d - 1) ? k_0 + 1 : d - 1)];
    stored[2] = points[starts[0] + ((k_0 + 2 < d - 1) ? k_0 + 2 : d - 1)];
    stored[3] = points[starts[0] + ((k_0 + 3 < d - 1) ? k_0 + 3 : d - 1)];
    fetched[0].s0 = stored[0];
    fetched[0].s1 = stored[1];
    fetched[0].s2 = stored[2];
    fetched[0].s3 = stored[3];
    k_1 = (long) (low_0 * 4);
    stored_0[0] = centers[starts_0[0] + ((k_1 < d - 1) ? k_1 : d - 1)];
    stored_0[1] = centers[starts_0[0] + ((k_1 + 1 < d - 1) ? k_1 + 1 : d - 1)];
    stored_0[2] = centers[starts_0[0] + ((k_1 + 2 < d - 1) ? k_1 + 2 : d - 1)];
    stored_0[3] = centers[starts_0[0] + ((k_1 + 3 < d - 1) ? k_1 + 3 : d - 1)];
    fetched_0[0].s0 = stored_0[0];
    fetched_0[0].s1 = stored_0[1];
    fetched_0[0].s2 = stored_0[2];
    fetched_0[0].s3 = stored_0[3];
    has_row = (int) (item_0 < 16);
    if (has_row > 0)
    {
      k_2 = (long) (low * 4);
      values[0].s0 = (double) (fetched[0].s0);
      values[0].s1 = (double) (fetched[0].s1);
      values[0].s2 = (double) (fetched[0].s2);
      values[0].s3 = (double) (fetched[0].s3);
      is_ragged = (int) (d < 4);
      if (is_ragged > 0)
      {
        values[0].s0 = ((k_2 < d) ? values[0].s0 : 0.0);
        values[0].s1 = ((k_2 + 1 < d) ? values[0].s1 : 0.0);
        values[0].s2 = ((k_2 + 2 < d) ? values[0].s2 : 0.0);
        values[0].s3 = ((k_2 + 3 < d) ? values[0].s3 : 0.0);
      }
      stages[16 * buffer + item_0 + 16 * low] = values[0];
    }
    k_3 = (long) (low_0 * 4);
    values_0[0].s0 = (double) (fetched_0[0].s0);
    values_0[0].s1 = (double) (fetched_0[0].s1);
    values_0[0].s2 = (double) (fetched_0[0].s2);
    values_0[0].s3 = (double) (fetched_0[0].s3);
    is_ragged_0 = (int) (d < 4);
    if (is_ragged_0 > 0)
    {
      values_0[0].s0 = ((k_3 < d) ? values_0[0].s0 : 0.0);
      values_0[0].s1 = ((k_3 + 1 < d) ? values_0[0].s1 : 0.0);
      values_0[0].s2 = ((k_3 + 2 < d) ? values_0[0].s2 : 0.0);
      values_0[0].s3 = ((k_3 + 3 < d) ? values_0[0].s3 : 0.0);
    }
    stages_0[32 * buffer + item_0 + 32 * low_0] = values_0[0];
    barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet */;
    n_t = n_runs;
    __attribute__((opencl_unroll_hint(1)))
    for (long t = 0; t < n_t; ++t)
    {
      tile = coming;
      __attribute__((opencl_unroll_hint))
      for (long c = 0; c <= 3; ++c)
      {
        __attribute__((opencl_unroll_hint))
        for (long r = 0; r <= 3; ++r)
          totals[4 * r + c] = 0.0;
      }
      n_stage = n_stages;
      __attribute__((opencl_unroll_hint(1)))
      for (long stage = 0; stage < n_stage; ++stage)
      {
        k_4 = ((stage + 1 < n_stages) ? (stage + 1) * 4 : 0L);
        is_last = (int) (k_4 < 1);
        if (is_last > 0)
        {
          coming = loopy_mod_int64(((t + 1 < n_runs - 1) ? t + 1 : n_runs - 1) * 2654435761l, n_runs);
          center_0 = (((coming * parts_1 + part) * 32 + item_0 < m - 1) ? (coming * parts_1 + part) * 32 + item_0 : m - 1);
          starts_0[0] = centers_start + center_0 * centers_stride0;
        }
        k_5 = k_4 + low * 4;
        stored_1[0] = points[starts[0] + ((k_5 < d - 1) ? k_5 : d - 1)];
        stored_1[1] = points[starts[0] + ((k_5 + 1 < d - 1) ? k_5 + 1 : d - 1)];
        stored_1[2] = points[starts[0] + ((k_5 + 2 < d - 1) ? k_5 + 2 : d - 1)];
        stored_1[3] = points[starts[0] + ((k_5 + 3 < d - 1) ? k_5 + 3 : d - 1)];
        fetched[0].s0 = stored_1[0];
        fetched[0].s1 = stored_1[1];
        fetched[0].s2 = stored_1[2];
        fetched[0].s3 = stored_1[3];
        k_6 = k_4 + low_0 * 4;
        stored_2[0] = centers[starts_0[0] + ((k_6 < d - 1) ? k_6 : d - 1)];
        stored_2[1] = centers[starts_0[0] + ((k_6 + 1 < d - 1) ? k_6 + 1 : d - 1)];
        stored_2[2] = centers[starts_0[0] + ((k_6 + 2 < d - 1) ? k_6 + 2 : d - 1)];
        stored_2[3] = centers[starts_0[0] + ((k_6 + 3 < d - 1) ? k_6 + 3 : d - 1)];
        fetched_0[0].s0 = stored_2[0];
        fetched_0[0].s1 = stored_2[1];
        fetched_0[0].s2 = stored_2[2];
        fetched_0[0].s3 = stored_2[3];
        has_rows = (int) (line + 4 < n_points);
        if (has_rows > 0)
        {
          __attribute__((opencl_unroll_hint))
          for (long r_0 = 0; r_0 <= 3; ++r_0)
            xs[r_0] = stages[4 * r_0 + 16 * buffer + line];
          __attribute__((opencl_unroll_hint))
          for (long c_0 = 0; c_0 <= 3; ++c_0)
          {
            center_1 = stages_0[8 * c_0 + 32 * buffer + seat];
            __attribute__((opencl_unroll_hint))
            for (long r_1 = 0; r_1 <= 3; ++r_1)
            {
              totals[4 * r_1 + c_0] = totals[4 * r_1 + c_0] + (xs[r_1].s0 - center_1.s0) * (xs[r_1].s0 - center_1.s0);
              totals[4 * r_1 + c_0] = totals[4 * r_1 + c_0] + (xs[r_1].s1 - center_1.s1) * (xs[r_1].s1 - center_1.s1);
              totals[4 * r_1 + c_0] = totals[4 * r_1 + c_0] + (xs[r_1].s2 - center_1.s2) * (xs[r_1].s2 - center_1.s2);
              totals[4 * r_1 + c_0] = totals[4 * r_1 + c_0] + (xs[r_1].s3 - center_1.s3) * (xs[r_1].s3 - center_1.s3);
            }
          }
        }
        has_one_row = (int) (line < n_points && !(line + 4 < n_points));
        if (has_one_row > 0)
        {
          xs_0[0] = stages[16 * buffer + line];
          __attribute__((opencl_unroll_hint))
          for (long c_1 = 0; c_1 <= 3; ++c_1)
          {
            center_2 = stages_0[8 * c_1 + 32 * buffer + seat];
            totals[c_1] = totals[c_1] + (xs_0[0].s0 - center_2.s0) * (xs_0[0].s0 - center_2.s0);
            totals[c_1] = totals[c_1] + (xs_0[0].s1 - center_2.s1) * (xs_0[0].s1 - center_2.s1);
            totals[c_1] = totals[c_1] + (xs_0[0].s2 - center_2.s2) * (xs_0[0].s2 - center_2.s2);
            totals[c_1] = totals[c_1] + (xs_0[0].s3 - center_2.s3) * (xs_0[0].s3 - center_2.s3);
          }
        }
        buffer = 1 - buffer;
        has_row_0 = (int) (item_0 < 16);
        if (has_row_0 > 0)
        {
          k_7 = k_4 + low * 4;
          values[0].s0 = (double) (fetched[0].s0);
          values[0].s1 = (double) (fetched[0].s1);
          values[0].s2 = (double) (fetched[0].s2);
          values[0].s3 = (double) (fetched[0].s3);
          is_ragged_1 = (int) (d < k_4 + 4);
          if (is_ragged_1 > 0)
          {
            values[0].s0 = ((k_7 < d) ? values[0].s0 : 0.0);
            values[0].s1 = ((k_7 + 1 < d) ? values[0].s1 : 0.0);
            values[0].s2 = ((k_7 + 2 < d) ? values[0].s2 : 0.0);
            values[0].s3 = ((k_7 + 3 < d) ? values[0].s3 : 0.0);
          }
          stages[16 * buffer + item_0 + 16 * low] = values[0];
        }
        k_8 = k_4 + low_0 * 4;
        values_0[0].s0 = (double) (fetched_0[0].s0);
        values_0[0].s1 = (double) (fetched_0[0].s1);
        values_0[0].s2 = (double) (fetched_0[0].s2);
        values_0[0].s3 = (double) (fetched_0[0].s3);
        is_ragged_2 = (int) (d < k_4 + 4);
        if (is_ragged_2 > 0)
        {
          values_0[0].s0 = ((k_8 < d) ? values_0[0].s0 : 0.0);
          values_0[0].s1 = ((k_8 + 1 < d) ? values_0[0].s1 : 0.0);
          values_0[0].s2 = ((k_8 + 2 < d) ? values_0[0].s2 : 0.0);
          values_0[0].s3 = ((k_8 + 3 < d) ? values_0[0].s3 : 0.0);
        }
        stages_0[32 * buffer + item_0 + 32 * low_0] = values_0[0];
        barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_0 */;
      }
      __attribute__((opencl_unroll_hint))
      for (long c_2 = 0; c_2 <= 3; ++c_2)
      {
        __attribute__((opencl_unroll_hint))
        for (long r_2 = 0; r_2 <= 3; ++r_2)
          totals[4 * r_2 + c_2] = totals[4 * r_2 + c_2];
      }
      __attribute__((opencl_unroll_hint))
      for (long c_3 = 0; c_3 <= 3; ++c_3)
      {
        __attribute__((opencl_unroll_hint))
        for (long r_3 = 0; r_3 <= 3; ++r_3)
          tile_keys[4 * r_3 + 144 * c_3 + line + 18 * seat] = totals[4 * r_3 + c_3];
      }
      barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_1 */;
      has_point_0 = (int) (item_0 < n_points);
      if (has_point_0 > 0)
      {
        n_point_turn_0 = (long) ((int) ((uint) (n_points - item_0 + 31) / 32U));
        __attribute__((opencl_unroll_hint(1)))
        for (long point_turn_0 = 0; point_turn_0 < n_point_turn_0; ++point_turn_0)
        {
          point_0 = (int) (item_0 + point_turn_0 * 32);
          first_entry_0 = ((first_point + point_0) * parts_1 + part) * pitch;
          first = (tile * parts_1 + part) * 32;
          worst = scores[first_entry_0];
          worst_index = indices[first_entry_0];
          n_column = ((m - first < 32) ? m - first : 32L);
          __attribute__((opencl_unroll_hint(1)))
          for (long column = 0; column < n_column; ++column)
          {
            key = tile_keys[18 * column + point_0];
            center_3 = first + column;
            enters = (int) (-1 < center_3 && (worst_index < 0 || ((center_3 > worst_index) ? worst == worst && !(key >= worst) : !(key == key) || worst >= key)));
            if (enters > 0)
            {
              place_0 = 0L;
              n_level = levels;
              __attribute__((opencl_unroll_hint(1)))
              for (long level = 0; level < n_level; ++level)
              {
                left = ((2 * place_0 + 1 < kept - 1) ? 2 * place_0 + 1 : kept - 1);
                right = ((2 * place_0 + 2 < kept - 1) ? 2 * place_0 + 2 : kept - 1);
                child = left + ((-1 < indices[first_entry_0 + left] && (indices[first_entry_0 + right] < 0 || ((indices[first_entry_0 + left] > indices[first_entry_0 + right]) ? scores[first_entry_0 + right] == scores[first_entry_0 + right] && !(scores[first_entry_0 + left] >= scores[first_entry_0 + right]) : !(scores[first_entry_0 + left] == scores[first_entry_0 + left]) || scores[first_entry_0 + right] >= scores[first_entry_0 + left]))) ? 1 : 0) * (right - left);
                below = place_0 + ((2 * place_0 + 1 < kept && -1 < center_3 && (indices[child + first_entry_0] < 0 || ((center_3 > indices[child + first_entry_0]) ? scores[child + first_entry_0] == scores[child + first_entry_0] && !(key >= scores[child + first_entry_0]) : !(key == key) || scores[child + first_entry_0] >= key))) ? 1 : 0) * (child - place_0);
                scores[first_entry_0 + place_0] = scores[below + first_entry_0];
                indices[first_entry_0 + place_0] = indices[below + first_entry_0];
                place_0 = below;
              }
              scores[first_entry_0 + place_0] = key;
              indices[first_entry_0 + place_0] = center_3;
              worst = scores[first_entry_0];
              worst_index = indices[first_entry_0];
            }
          }
        }
      }
      barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_2 */;
    }
    barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_3 */;
  }
}

// Program 2 of 2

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
#define argred_leave_if(k) if (k) break

__kernel void __attribute__ ((reqd_work_group_size(32, 1, 1))) nearest_mergeheaps(__global int const *__restrict__ flag_count, int const only_flagged, long const n, long const batch, long const jobs, long const most_parts, long const least_parts, long const kept, long const groups, __global int const *__restrict__ flags, __global double const *__restrict__ scores, __global long const *__restrict__ indices, long const own_offset, long const k, __global long *__restrict__ index, long const index_start, long const index_stride0, long const index_stride1, int const wants_value, __global float *__restrict__ value, long const value_start, long const value_stride0, long const value_stride1)
{
  long batches;
  long center;
  long center_0;
  long center_1;
  long count;
  long entries;
  long entry;
  long first;
  int has_entry;
  long inside;
  int is_result;
  double key;
  double key_0;
  double key_1;
  double key_2;
  int leaves;
  long n_chunk;
  long n_entry_turn;
  long number;
  long other;
  long parts;
  long parts_0;
  long place;
  long rank;
  long row;
  int wants_value_0;

  count = ((0 < only_flagged) ? (long) (flag_count[0]) : n);
  batches = (long) ((ulong) (count + batch - 1) / (ulong) (batch));
  parts = (((((long) ((ulong) (jobs) / (ulong) (((batches < 1) ? 1L : batches))) < most_parts) ? (long) ((ulong) (jobs) / (ulong) (((batches < 1) ? 1L : batches))) : most_parts) < 1) ? 1L : (((long) ((ulong) (jobs) / (ulong) (((batches < 1) ? 1L : batches))) < most_parts) ? (long) ((ulong) (jobs) / (ulong) (((batches < 1) ? 1L : batches))) : most_parts));
  parts_0 = ((parts < least_parts) ? least_parts : parts);
  entries = parts_0 * kept;
  has_entry = (int) (gid(0) * 32 + lid(0) < count * entries);
  if (has_entry > 0)
  {
    n_entry_turn = (long) ((ulong) (count * entries - (gid(0) * 32 + lid(0)) + groups * 32 - 1) / (ulong) (groups * 32));
    __attribute__((opencl_unroll_hint(1)))
    for (long entry_turn = 0; entry_turn < n_entry_turn; ++entry_turn)
    {
      entry = gid(0) * 32 + lid(0) + entry_turn * groups * 32;
      number = (long) ((ulong) (entry) / (ulong) (entries));
      row = ((0 < only_flagged) ? (long) (flags[number]) : number);
      first = number * entries;
      place = entry - first;
      key = scores[first + place];
      center = indices[first + place];
      center = ((center != row + own_offset) ? center : -1L);
      rank = 0L;
      n_chunk = (long) ((ulong) (entries + 7) / 8UL);
      __attribute__((opencl_unroll_hint(1)))
      for (long chunk = 0; chunk < n_chunk; ++chunk)
      {
        __attribute__((opencl_unroll_hint))
        for (long step = 0; step <= 7; ++step)
        {
          other = chunk * 8 + step;
          inside = ((other < entries - 1) ? other : entries - 1);
          key_0 = scores[first + inside];
          center_0 = indices[first + inside];
          center_0 = ((center_0 != row + own_offset) ? center_0 : -1L);
          rank = rank + ((other < entries && other != place && ((center < 0 && center_0 < 0) ? other < place : -1 < center_0 && (center < 0 || ((center_0 > center) ? key == key && !(key_0 >= key) : !(key_0 == key_0) || key >= key_0)))) ? 1 : 0);
        }
        leaves = ((!(rank < k)) ? 1 : 0);
        argred_leave_if(leaves);
      }
      is_result = (int) (rank < k);
      if (is_result > 0)
      {
        key_1 = scores[first + place];
        center_1 = indices[first + place];
        center_1 = ((center_1 != row + own_offset) ? center_1 : -1L);
        key_2 = ((center_1 < 0) ? (double) (INFINITY) : key_1);
        index[index_start + row * index_stride0 + rank * index_stride1] = center_1;
        wants_value_0 = (int) (0 < wants_value);
        if (wants_value_0 > 0)
          value[value_start + row * value_stride0 + rank * value_stride1] = (float) (key_2);
      }
    }
  }
}
