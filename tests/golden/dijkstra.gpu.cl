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
#if defined(__x86_64__) || defined(__aarch64__)
static int argred_opaque(int k) { volatile int kept = k; return kept; }
#else
#define argred_opaque(k) (k)
#endif

static void argred_argmin_next_float32_int32(float const best_value, int const best_index, char const best_found, float const new_value, int const new_index, char const new_found, float *__restrict__ out_value, int *__restrict__ out_index, char *__restrict__ out_found);
static void argred_argmin_step_float32_int32(float const best_value, int const best_index, char const best_found, float const new_value, int const new_index, char const new_found, float *__restrict__ out_value, int *__restrict__ out_index, char *__restrict__ out_found);
static void argred_argmin_next_float32_int32(float const best_value, int const best_index, char const best_found, float const new_value, int const new_index, char const new_found, float *__restrict__ out_value, int *__restrict__ out_index, char *__restrict__ out_found)
{
  char displaces;
  char wins;

  displaces = best_value == best_value && !(new_value >= best_value);
  wins = new_found && (!best_found || displaces);
  out_value[0] = (wins ? new_value : best_value);
  out_index[0] = (wins ? new_index : best_index);
  out_found[0] = wins || best_found;
}

static void argred_argmin_step_float32_int32(float const best_value, int const best_index, char const best_found, float const new_value, int const new_index, char const new_found, float *__restrict__ out_value, int *__restrict__ out_index, char *__restrict__ out_found)
{
  char wins;

  wins = new_found && (!best_found || ((new_index > best_index) ? best_value == best_value && !(new_value >= best_value) : !(new_value == new_value) || best_value >= new_value));
  out_value[0] = (wins ? new_value : best_value);
  out_index[0] = (wins ? new_index : best_index);
  out_found[0] = wins || best_found;
}

__kernel void __attribute__ ((reqd_work_group_size(512, 1, 1))) dijkstra(__global float const *__restrict__ w, __global float *dist, __global int *before, __global int *done, int const n)
{
  long ahead;
  long ahead_0;
  long ahead_1;
  int argmin_index;
  float argmin_value;
  int before_new[4];
  int before_new_0[4];
  int before_tile[4];
  int before_tile_0[4];
  float best;
  int best_index;
  int best_index_j;
  int best_index_j_all;
  int best_index_j_mine;
  float best_j;
  float best_j_all;
  float best_j_mine;
  float dist_new[4];
  float dist_new_0[4];
  float dist_tile[4];
  float dist_tile_0[4];
  float dist_tile_1[4];
  float dist_tile_2[4];
  int done_tile[4];
  int done_tile_0[4];
  int folds;
  int folds_0;
  int folds_1;
  char found_j;
  char found_j_all;
  char found_j_mine;
  int has_rest;
  int has_rest_0;
  int high;
  int i;
  int i_count;
  int i_first;
  int i_steps;
  int is_candidate;
  int is_leader;
  int item_0;
  int j;
  int j_0;
  int j_count;
  int j_first;
  int j_left;
  int j_start[4];
  int j_steps;
  int k;
  int k_0;
  int k_count;
  int k_first;
  int k_left;
  int k_start[4];
  int k_steps;
  int low;
  int member;
  int n_i_step;
  int n_j_step;
  int n_k_step;
  int n_step;
  float reached;
  __local float shared[512];
  __local int shared_0[512];
  __local char shared_1[512];
  int step_count;
  float term[4];
  int term_0[4];
  char term_1[4];
  float term_2[4];
  int term_3[4];
  char term_4[4];
  float through[4];
  float through_0[4];
  int u;

  item_0 = lid(0);
  high = item_0 >> 9;
  low = item_0 - high * 512;
  i_first = low;
  i_count = ((n < 0) ? 0 : n) - low;
  ahead = (long) (i_count);
  i_steps = (int) ((long) ((ulong) (ahead + 511) / 512UL));
  n_i_step = i_steps;
  __attribute__((opencl_unroll_hint(8)))
  for (int i_step = 0; i_step < n_i_step; ++i_step)
  {
    i = i_first + i_step * 512;
    dist[i] = ((i == 0) ? 0.0f : INFINITY);
    before[i] = -1;
    done[i] = 0;
  }
  barrier(CLK_GLOBAL_MEM_FENCE) /* Barrier inserted due to meet */;
  step_count = ((n < 0) ? 0 : n);
  n_step = step_count;
  __attribute__((opencl_unroll_hint(1)))
  for (int step = 0; step < n_step; ++step)
  {
    best_j = INFINITY;
    best_index_j = -1;
    found_j = false;
    best_j_mine = INFINITY;
    best_index_j_mine = -1;
    found_j_mine = false;
    j_first = low;
    j_count = ((n < 0) ? 0 : n) - low;
    ahead_0 = (long) (j_count);
    j_steps = (int) ((long) ((ulong) (ahead_0 + 511) / 2048UL));
    n_j_step = j_steps;
    __attribute__((opencl_unroll_hint(2)))
    for (int j_step = 0; j_step < n_j_step; ++j_step)
    {
      j = j_first + j_step * 2048;
      __attribute__((opencl_unroll_hint))
      for (int j_slot = 0; j_slot <= 3; ++j_slot)
      {
        done_tile[j_slot] = done[512 * j_slot + j];
        dist_tile[j_slot] = dist[512 * j_slot + j];
      }
      __attribute__((opencl_unroll_hint))
      for (int j_slot_0 = 0; j_slot_0 <= 3; ++j_slot_0)
      {
        term[j_slot_0] = ((done_tile[j_slot_0] == 0) ? dist_tile[j_slot_0] : (float) (false));
        term_0[j_slot_0] = (int) (j + j_slot_0 * 512);
        term_1[j_slot_0] = done_tile[j_slot_0] == 0;
        argred_argmin_next_float32_int32(best_j_mine, best_index_j_mine, found_j_mine, term[j_slot_0], term_0[j_slot_0], term_1[j_slot_0], &(best_j_mine), &(best_index_j_mine), &(found_j_mine));
      }
    }
    has_rest = (int) (j_steps * 2048 < j_count);
    if (has_rest > 0)
    {
      j_0 = j_first + j_steps * 2048;
      j_left = j_count - j_steps * 2048;
      __attribute__((opencl_unroll_hint))
      for (int j_slot_1 = 0; j_slot_1 <= 3; ++j_slot_1)
        j_start[j_slot_1] = j_0 + ((j_slot_1 * 512 < j_left) ? j_slot_1 * 512 : 0);
      __attribute__((opencl_unroll_hint))
      for (int j_slot_2 = 0; j_slot_2 <= 3; ++j_slot_2)
      {
        done_tile_0[j_slot_2] = done[j_start[j_slot_2]];
        dist_tile_0[j_slot_2] = dist[j_start[j_slot_2]];
      }
      __attribute__((opencl_unroll_hint))
      for (int j_slot_3 = 0; j_slot_3 <= 3; ++j_slot_3)
      {
        term_2[j_slot_3] = ((done_tile_0[j_slot_3] == 0) ? dist_tile_0[j_slot_3] : (float) (false));
        term_3[j_slot_3] = (int) (j_start[j_slot_3]);
        term_4[j_slot_3] = done_tile_0[j_slot_3] == 0;
        is_candidate = (int) (j_slot_3 * 512 < j_left);
        if (is_candidate > 0)
          argred_argmin_next_float32_int32(best_j_mine, best_index_j_mine, found_j_mine, term_2[j_slot_3], term_3[j_slot_3], term_4[j_slot_3], &(best_j_mine), &(best_index_j_mine), &(found_j_mine));
      }
    }
    shared[item_0] = best_j_mine;
    shared_0[item_0] = best_index_j_mine;
    shared_1[item_0] = found_j_mine;
    barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_0 */;
    folds = (int) (argred_opaque(((low < 64) ? 1 : 0)) != 0);
    if (folds > 0)
    {
      best_j_all = shared[item_0];
      best_index_j_all = shared_0[item_0];
      found_j_all = shared_1[item_0];
      __attribute__((opencl_unroll_hint))
      for (int other = 0; other <= 6; ++other)
        argred_argmin_step_float32_int32(best_j_all, best_index_j_all, found_j_all, shared[64 + 64 * other + item_0], shared_0[64 + 64 * other + item_0], shared_1[64 + 64 * other + item_0], &(best_j_all), &(best_index_j_all), &(found_j_all));
      shared[item_0] = best_j_all;
      shared_0[item_0] = best_index_j_all;
      shared_1[item_0] = found_j_all;
    }
    barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_1 */;
    folds_0 = (int) (argred_opaque(((low < 8) ? 1 : 0)) != 0);
    if (folds_0 > 0)
    {
      best_j_all = shared[item_0];
      best_index_j_all = shared_0[item_0];
      found_j_all = shared_1[item_0];
      __attribute__((opencl_unroll_hint))
      for (int other_0 = 0; other_0 <= 6; ++other_0)
        argred_argmin_step_float32_int32(best_j_all, best_index_j_all, found_j_all, shared[8 + 8 * other_0 + item_0], shared_0[8 + 8 * other_0 + item_0], shared_1[8 + 8 * other_0 + item_0], &(best_j_all), &(best_index_j_all), &(found_j_all));
      shared[item_0] = best_j_all;
      shared_0[item_0] = best_index_j_all;
      shared_1[item_0] = found_j_all;
    }
    barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_2 */;
    folds_1 = (int) (argred_opaque(((low < 1) ? 1 : 0)) != 0);
    if (folds_1 > 0)
    {
      best_j_all = shared[item_0];
      best_index_j_all = shared_0[item_0];
      found_j_all = shared_1[item_0];
      __attribute__((opencl_unroll_hint))
      for (int other_1 = 0; other_1 <= 6; ++other_1)
        argred_argmin_step_float32_int32(best_j_all, best_index_j_all, found_j_all, shared[1 + other_1 + item_0], shared_0[1 + other_1 + item_0], shared_1[1 + other_1 + item_0], &(best_j_all), &(best_index_j_all), &(found_j_all));
      shared[item_0] = best_j_all;
      shared_0[item_0] = best_index_j_all;
      shared_1[item_0] = found_j_all;
    }
    barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_3 */;
    member = item_0 - low;
    best_j_all = shared[member];
    best_index_j_all = shared_0[member];
    found_j_all = shared_1[member];
    barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_4 */;
    argred_argmin_step_float32_int32(best_j, best_index_j, found_j, best_j_all, best_index_j_all, found_j_all, &(best_j), &(best_index_j), &(found_j));
    best = best_j;
    best_index = best_index_j;
    argmin_value = best;
    argmin_index = best_index;
    reached = argmin_value;
    u = argmin_index;
    barrier(CLK_GLOBAL_MEM_FENCE) /* Barrier inserted due to meet_5 */;
    is_leader = (int) (argred_opaque(((low < 1) ? 1 : 0)) != 0);
    if (is_leader > 0)
      done[u] = 1;
    k_first = low;
    k_count = ((n < 0) ? 0 : n) - low;
    ahead_1 = (long) (k_count);
    k_steps = (int) ((long) ((ulong) (ahead_1 + 511) / 2048UL));
    n_k_step = k_steps;
    __attribute__((opencl_unroll_hint(2)))
    for (int k_step = 0; k_step < n_k_step; ++k_step)
    {
      k = k_first + k_step * 2048;
      __attribute__((opencl_unroll_hint))
      for (int k_slot = 0; k_slot <= 3; ++k_slot)
      {
        dist_tile_1[k_slot] = dist[512 * k_slot + k];
        before_tile[k_slot] = before[512 * k_slot + k];
      }
      __attribute__((opencl_unroll_hint))
      for (int k_slot_0 = 0; k_slot_0 <= 3; ++k_slot_0)
      {
        through[k_slot_0] = reached + w[n * u + 512 * k_slot_0 + k];
        before_new[k_slot_0] = ((through[k_slot_0] < dist_tile_1[k_slot_0]) ? u : before_tile[k_slot_0]);
      }
      __attribute__((opencl_unroll_hint))
      for (int k_slot_1 = 0; k_slot_1 <= 3; ++k_slot_1)
      {
        before[512 * k_slot_1 + k] = before_new[k_slot_1];
        dist_new[k_slot_1] = fmin(dist_tile_1[k_slot_1], through[k_slot_1]);
      }
      __attribute__((opencl_unroll_hint))
      for (int k_slot_2 = 0; k_slot_2 <= 3; ++k_slot_2)
        dist[512 * k_slot_2 + k] = dist_new[k_slot_2];
    }
    has_rest_0 = (int) (k_steps * 2048 < k_count);
    if (has_rest_0 > 0)
    {
      k_0 = k_first + k_steps * 2048;
      k_left = k_count - k_steps * 2048;
      __attribute__((opencl_unroll_hint))
      for (int k_slot_3 = 0; k_slot_3 <= 3; ++k_slot_3)
        k_start[k_slot_3] = k_0 + ((k_slot_3 * 512 < k_left) ? k_slot_3 * 512 : 0);
      __attribute__((opencl_unroll_hint))
      for (int k_slot_4 = 0; k_slot_4 <= 3; ++k_slot_4)
      {
        dist_tile_2[k_slot_4] = dist[k_start[k_slot_4]];
        before_tile_0[k_slot_4] = before[k_start[k_slot_4]];
      }
      __attribute__((opencl_unroll_hint))
      for (int k_slot_5 = 0; k_slot_5 <= 3; ++k_slot_5)
      {
        through_0[k_slot_5] = reached + w[n * u + k_start[k_slot_5]];
        before_new_0[k_slot_5] = ((through_0[k_slot_5] < dist_tile_2[k_slot_5]) ? u : before_tile_0[k_slot_5]);
      }
      __attribute__((opencl_unroll_hint))
      for (int k_slot_6 = 0; k_slot_6 <= 3; ++k_slot_6)
      {
        before[k_start[k_slot_6]] = before_new_0[k_slot_6];
        dist_new_0[k_slot_6] = fmin(dist_tile_2[k_slot_6], through_0[k_slot_6]);
      }
      __attribute__((opencl_unroll_hint))
      for (int k_slot_7 = 0; k_slot_7 <= 3; ++k_slot_7)
        dist[k_start[k_slot_7]] = dist_new_0[k_slot_7];
    }
    barrier(CLK_GLOBAL_MEM_FENCE) /* Barrier inserted due to meet_6 */;
  }
  barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_7 */;
}
