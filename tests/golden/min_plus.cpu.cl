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
#define ARGRED_VECTOR(space, type, place) (((space struct __attribute__((packed)) { type lanes; } *) (place))->lanes)

__kernel void __attribute__ ((reqd_work_group_size(1, 1, 1))) min_plus(__global float const *__restrict__ a, __global float const *__restrict__ b, int const inner, __global int *__restrict__ ix, int const m, int const n, __global float *__restrict__ v)
{
  int16 argmin_index[8];
  float16 argmin_value[8];
  float b_lanes[16];
  float16 b_tile[4];
  float16 b_tile_0[4];
  float16 best[8];
  int16 best_index[8];
  int16 best_index_k[8];
  float16 best_k[8];
  long first_job;
  int has_room;
  int i;
  int i_left;
  long i_length;
  int i_offset;
  int i_start[2];
  long i_tiles;
  int is_at_end;
  int is_cut;
  int is_cut_0;
  int is_cut_1;
  int is_cut_2;
  int is_whole;
  int is_whole_0;
  int is_whole_1;
  int is_whole_2;
  int ix_lanes[16];
  int16 ix_new[8];
  int j;
  int j_left;
  long j_length;
  int j_offset;
  int j_start[4];
  long j_tiles;
  long job;
  long job_count;
  long job_share;
  long jobs;
  int k_count;
  int k_count_0;
  float last;
  int n_job_step;
  int n_k;
  int n_k_0;
  long outer;
  float16 term[8];
  int term_0;
  float16 term_1[8];
  int term_2;
  float v_lanes[16];
  float16 v_new[8];
  int16 wins[8];
  int16 wins_0[8];

  i_length = (long) (((n < 0) ? 0 : n));
  i_tiles = (long) ((ulong) (i_length + 1) / 2UL);
  j_length = (long) (((m < 0) ? 0 : m));
  j_tiles = (long) ((ulong) (j_length + 63) / 64UL);
  jobs = i_tiles * j_tiles;
  job_share = (long) ((ulong) (jobs + 31) / 32UL);
  first_job = gid(0) * job_share;
  job_count = ((((job_share < jobs - first_job) ? job_share : jobs - first_job) < 0) ? 0L : ((job_share < jobs - first_job) ? job_share : jobs - first_job));
  n_job_step = (int) (job_count);
  for (int job_step = 0; job_step < n_job_step; ++job_step)
  {
    job = first_job + job_step;
    outer = (long) ((ulong) (job) / (ulong) (j_tiles));
    i_offset = (int) (outer * 2);
    i = i_offset;
    i_left = ((n < 0) ? 0 : n) - i_offset;
    __attribute__((opencl_unroll_hint))
    for (int i_slot = 0; i_slot <= 1; ++i_slot)
      i_start[i_slot] = i + ((i_slot < i_left) ? i_slot : 0);
    j_offset = (int) ((job - outer * j_tiles) * 64);
    j = j_offset;
    j_left = ((m < 0) ? 0 : m) - j_offset;
    __attribute__((opencl_unroll_hint))
    for (int j_slot = 0; j_slot <= 3; ++j_slot)
      j_start[j_slot] = j + ((((j_slot * 16 < j_left - 16) ? j_slot * 16 : j_left - 16) < 0) ? 0 : ((j_slot * 16 < j_left - 16) ? j_slot * 16 : j_left - 16));
    __attribute__((opencl_unroll_hint))
    for (int i_slot_0 = 0; i_slot_0 <= 1; ++i_slot_0)
    {
      __attribute__((opencl_unroll_hint))
      for (int j_slot_0 = 0; j_slot_0 <= 3; ++j_slot_0)
      {
        best_k[j_slot_0 + 4 * i_slot_0] = (float16) (INFINITY);
        best_index_k[j_slot_0 + 4 * i_slot_0] = ((inner > 0) ? (int16) (0) : (int16) (-1));
      }
    }
    is_whole = (int) (j_left >= 16);
    if (is_whole > 0)
    {
      k_count = ((inner < 0) ? 0 : inner);
      n_k = k_count;
      __attribute__((opencl_unroll_hint(1)))
      for (int k = 0; k < n_k; ++k)
      {
        __attribute__((opencl_unroll_hint))
        for (int j_slot_1 = 0; j_slot_1 <= 3; ++j_slot_1)
          b_tile[j_slot_1] = ARGRED_VECTOR(__global, float16, &(b[m * k + j_start[j_slot_1]]));
        __attribute__((opencl_unroll_hint))
        for (int i_slot_1 = 0; i_slot_1 <= 1; ++i_slot_1)
        {
          __attribute__((opencl_unroll_hint))
          for (int j_slot_2 = 0; j_slot_2 <= 3; ++j_slot_2)
            term[j_slot_2 + 4 * i_slot_1] = (float16) (a[inner * i_start[i_slot_1] + k]) + b_tile[j_slot_2];
        }
        term_0 = k;
        __attribute__((opencl_unroll_hint))
        for (int i_slot_2 = 0; i_slot_2 <= 1; ++i_slot_2)
        {
          __attribute__((opencl_unroll_hint))
          for (int j_slot_3 = 0; j_slot_3 <= 3; ++j_slot_3)
          {
            wins[j_slot_3 + 4 * i_slot_2] = (((best_k[j_slot_3 + 4 * i_slot_2] == best_k[j_slot_3 + 4 * i_slot_2]) & (~(term[j_slot_3 + 4 * i_slot_2] >= best_k[j_slot_3 + 4 * i_slot_2]))) ? (int16) (1) : (int16) (0));
            best_k[j_slot_3 + 4 * i_slot_2] = ((wins[j_slot_3 + 4 * i_slot_2] != (int16) (0)) ? term[j_slot_3 + 4 * i_slot_2] : best_k[j_slot_3 + 4 * i_slot_2]);
            best_index_k[j_slot_3 + 4 * i_slot_2] = ((wins[j_slot_3 + 4 * i_slot_2] != (int16) (0)) ? (int16) (term_0) : best_index_k[j_slot_3 + 4 * i_slot_2]);
          }
        }
      }
    }
    is_cut = (int) (!(j_left >= 16));
    if (is_cut > 0)
    {
      k_count_0 = ((inner < 0) ? 0 : inner);
      n_k_0 = k_count_0;
      __attribute__((opencl_unroll_hint(1)))
      for (int k_0 = 0; k_0 < n_k_0; ++k_0)
      {
        __attribute__((opencl_unroll_hint))
        for (int j_slot_4 = 0; j_slot_4 <= 3; ++j_slot_4)
        {
          is_whole_0 = (int) (j_left >= 16);
          if (is_whole_0 > 0)
            b_tile_0[j_slot_4] = ARGRED_VECTOR(__global, float16, &(b[m * k_0 + j_start[j_slot_4]]));
          is_cut_0 = (int) (!(j_left >= 16));
          if (is_cut_0 > 0)
          {
            has_room = (int) (k_0 * m + (int) (j_start[j_slot_4]) <= (inner - 1) * m + m - 16);
            if (has_room > 0)
            {
              last = b[m * k_0 + j_start[j_slot_4] + ((15 < j_left - 1) ? 15 : j_left - 1)];
              b_tile_0[j_slot_4] = ARGRED_VECTOR(__global, float16, &(b[m * k_0 + j_start[j_slot_4]]));
              b_tile_0[j_slot_4] = (((int16) (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15) < (int16) (j_left)) ? b_tile_0[j_slot_4] : (float16) (last));
            }
            is_at_end = (int) (!(k_0 * m + (int) (j_start[j_slot_4]) <= (inner - 1) * m + m - 16));
            if (is_at_end > 0)
            {
              __attribute__((opencl_unroll_hint(1)))
              for (int lane_9 = 0; lane_9 <= 15; ++lane_9)
                b_lanes[lane_9] = b[m * k_0 + j_start[j_slot_4] + ((lane_9 < j_left - 1) ? lane_9 : j_left - 1)];
              b_tile_0[j_slot_4] = ARGRED_VECTOR(__private, float16, &(b_lanes[0]));
            }
          }
        }
        __attribute__((opencl_unroll_hint))
        for (int i_slot_3 = 0; i_slot_3 <= 1; ++i_slot_3)
        {
          __attribute__((opencl_unroll_hint))
          for (int j_slot_5 = 0; j_slot_5 <= 3; ++j_slot_5)
            term_1[j_slot_5 + 4 * i_slot_3] = (float16) (a[inner * i_start[i_slot_3] + k_0]) + b_tile_0[j_slot_5];
        }
        term_2 = k_0;
        __attribute__((opencl_unroll_hint))
        for (int i_slot_4 = 0; i_slot_4 <= 1; ++i_slot_4)
        {
          __attribute__((opencl_unroll_hint))
          for (int j_slot_6 = 0; j_slot_6 <= 3; ++j_slot_6)
          {
            wins_0[j_slot_6 + 4 * i_slot_4] = (((best_k[j_slot_6 + 4 * i_slot_4] == best_k[j_slot_6 + 4 * i_slot_4]) & (~(term_1[j_slot_6 + 4 * i_slot_4] >= best_k[j_slot_6 + 4 * i_slot_4]))) ? (int16) (1) : (int16) (0));
            best_k[j_slot_6 + 4 * i_slot_4] = ((wins_0[j_slot_6 + 4 * i_slot_4] != (int16) (0)) ? term_1[j_slot_6 + 4 * i_slot_4] : best_k[j_slot_6 + 4 * i_slot_4]);
            best_index_k[j_slot_6 + 4 * i_slot_4] = ((wins_0[j_slot_6 + 4 * i_slot_4] != (int16) (0)) ? (int16) (term_2) : best_index_k[j_slot_6 + 4 * i_slot_4]);
          }
        }
      }
    }
    __attribute__((opencl_unroll_hint))
    for (int i_slot_5 = 0; i_slot_5 <= 1; ++i_slot_5)
    {
      __attribute__((opencl_unroll_hint))
      for (int j_slot_7 = 0; j_slot_7 <= 3; ++j_slot_7)
      {
        best[j_slot_7 + 4 * i_slot_5] = best_k[j_slot_7 + 4 * i_slot_5];
        best_index[j_slot_7 + 4 * i_slot_5] = best_index_k[j_slot_7 + 4 * i_slot_5];
        argmin_value[j_slot_7 + 4 * i_slot_5] = best[j_slot_7 + 4 * i_slot_5];
        argmin_index[j_slot_7 + 4 * i_slot_5] = best_index[j_slot_7 + 4 * i_slot_5];
        v_new[j_slot_7 + 4 * i_slot_5] = argmin_value[j_slot_7 + 4 * i_slot_5];
      }
    }
    is_whole_1 = (int) (j_left >= 16);
    if (is_whole_1 > 0)
    {
      __attribute__((opencl_unroll_hint))
      for (int i_slot_6 = 0; i_slot_6 <= 1; ++i_slot_6)
      {
        __attribute__((opencl_unroll_hint))
        for (int j_slot_8 = 0; j_slot_8 <= 3; ++j_slot_8)
          ARGRED_VECTOR(__global, float16, &(v[m * i_start[i_slot_6] + j_start[j_slot_8]])) = v_new[j_slot_8 + 4 * i_slot_6];
      }
    }
    is_cut_1 = (int) (!(j_left >= 16));
    if (is_cut_1 > 0)
    {
      __attribute__((opencl_unroll_hint(1)))
      for (int i_slot_7 = 0; i_slot_7 <= 1; ++i_slot_7)
      {
        __attribute__((opencl_unroll_hint(1)))
        for (int j_slot_9 = 0; j_slot_9 <= 3; ++j_slot_9)
        {
          ARGRED_VECTOR(__private, float16, &(v_lanes[0])) = v_new[j_slot_9 + 4 * i_slot_7];
          __attribute__((opencl_unroll_hint(1)))
          for (int lane_22 = 0; lane_22 <= 15; ++lane_22)
            v[m * i_start[i_slot_7] + j_start[j_slot_9] + ((lane_22 < j_left - 1) ? lane_22 : j_left - 1)] = v_lanes[lane_22];
        }
      }
    }
    __attribute__((opencl_unroll_hint))
    for (int i_slot_8 = 0; i_slot_8 <= 1; ++i_slot_8)
    {
      __attribute__((opencl_unroll_hint))
      for (int j_slot_10 = 0; j_slot_10 <= 3; ++j_slot_10)
        ix_new[j_slot_10 + 4 * i_slot_8] = argmin_index[j_slot_10 + 4 * i_slot_8];
    }
    is_whole_2 = (int) (j_left >= 16);
    if (is_whole_2 > 0)
    {
      __attribute__((opencl_unroll_hint))
      for (int i_slot_9 = 0; i_slot_9 <= 1; ++i_slot_9)
      {
        __attribute__((opencl_unroll_hint))
        for (int j_slot_11 = 0; j_slot_11 <= 3; ++j_slot_11)
          ARGRED_VECTOR(__global, int16, &(ix[m * i_start[i_slot_9] + j_start[j_slot_11]])) = ix_new[j_slot_11 + 4 * i_slot_9];
      }
    }
    is_cut_2 = (int) (!(j_left >= 16));
    if (is_cut_2 > 0)
    {
      __attribute__((opencl_unroll_hint(1)))
      for (int i_slot_10 = 0; i_slot_10 <= 1; ++i_slot_10)
      {
        __attribute__((opencl_unroll_hint(1)))
        for (int j_slot_12 = 0; j_slot_12 <= 3; ++j_slot_12)
        {
          ARGRED_VECTOR(__private, int16, &(ix_lanes[0])) = ix_new[j_slot_12 + 4 * i_slot_10];
          __attribute__((opencl_unroll_hint(1)))
          for (int lane_26 = 0; lane_26 <= 15; ++lane_26)
            ix[m * i_start[i_slot_10] + j_start[j_slot_12] + ((lane_26 < j_left - 1) ? lane_26 : j_left - 1)] = ix_lanes[lane_26];
        }
      }
    }
  }
}
