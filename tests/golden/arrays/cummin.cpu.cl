// Program 1 of 1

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

__kernel void __attribute__ ((reqd_work_group_size(1, 1, 1))) scan_argmin_float32(__global float const *__restrict__ a, long const length, long const groups_per_part, long const part_length, long const first_group, long const tiles, int const storing, __global long *__restrict__ part_bests, long const origin_step, long const parts, __global long *__restrict__ index, long const index_start, long const index_stride0, long const index_stride1, __global float *__restrict__ value, long const value_start, long const value_stride0, long const value_stride1, int const wants_value, long const a_start, long const a_stride0)
{
  char best_found[1];
  char best_found_0;
  int best_index[1];
  int best_index_0;
  float best_value[1];
  float best_value_0;
  int candidate_index;
  int candidate_index_0;
  float candidate_value;
  float candidate_value_0;
  int count;
  int entry;
  int first;
  long first_tile;
  long group_0;
  int has_entry;
  int i0_0;
  int i0_1;
  long i0_of[1];
  int is_listed;
  int j_0;
  int j_1;
  int listed_position;
  long member;
  int n_entry_turn;
  int n_listed;
  int n_offset;
  int n_r;
  int n_tile_step;
  long part;
  int stores;
  long tile;
  long tile_count;
  long tile_share;
  long tiles_0;

  group_0 = first_group + gid(0);
  part = (long) ((ulong) (group_0) / (ulong) (groups_per_part));
  member = group_0 - part * groups_per_part;
  first = (int) (part * part_length);
  count = (int) (((part_length < length - first) ? part_length : length - first));
  tiles_0 = tiles;
  tile_share = (long) ((ulong) (tiles_0 + groups_per_part - 1) / (ulong) (groups_per_part));
  first_tile = member * tile_share;
  tile_count = ((((tile_share < tiles_0 - first_tile) ? tile_share : tiles_0 - first_tile) < 0) ? 0L : ((tile_share < tiles_0 - first_tile) ? tile_share : tiles_0 - first_tile));
  n_tile_step = (int) (tile_count);
  for (int tile_step = 0; tile_step < n_tile_step; ++tile_step)
  {
    tile = first_tile + tile_step;
    i0_0 = (int) (tile);
    best_value_0 = INFINITY;
    best_index_0 = -1;
    best_found_0 = false;
    n_listed = (int) (((0 < storing) ? part : 0L));
    has_entry = (int) (0 < n_listed);
    if (has_entry > 0)
    {
      n_entry_turn = n_listed;
      __attribute__((opencl_unroll_hint(1)))
      for (int entry_turn = 0; entry_turn < n_entry_turn; ++entry_turn)
      {
        entry = entry_turn;
        listed_position = (int) (part_bests[tile * parts + entry]);
        is_listed = (int) (-1 < listed_position);
        if (is_listed > 0)
        {
          j_0 = (int) (listed_position + entry * origin_step);
          candidate_value = a[a_start + a_stride0 * i0_0 + j_0];
          candidate_index = j_0;
          argred_argmin_step_float32_int32(best_value_0, best_index_0, best_found_0, candidate_value, candidate_index, true, &(best_value_0), &(best_index_0), &(best_found_0));
        }
      }
    }
    best_value[0] = best_value_0;
    best_index[0] = best_index_0;
    best_found[0] = best_found_0;
    i0_1 = (int) (tile);
    i0_of[0] = (long) (i0_1);
    n_offset = count;
    for (int offset = 0; offset < n_offset; ++offset)
    {
      j_1 = first + offset;
      candidate_value_0 = a[a_start + a_stride0 * i0_of[0] + j_1];
      candidate_index_0 = j_1;
      argred_argmin_next_float32_int32(best_value[0], best_index[0], best_found[0], candidate_value_0, candidate_index_0, true, &(best_value[0]), &(best_index[0]), &(best_found[0]));
      stores = (int) (0 < storing);
      if (stores > 0)
      {
        index[index_start + i0_of[0] * index_stride0 + (first + offset) * index_stride1] = (long) (best_index[0]);
        if (0 < wants_value)
          value[value_start + i0_of[0] * value_stride0 + (first + offset) * value_stride1] = best_value[0];
      }
    }
    n_r = ((0 < storing) ? 0 : 1);
    for (int r = 0; r < n_r; ++r)
      part_bests[(tile + r) * parts + part] = (long) (best_index[r]);
  }
}
