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

__kernel void __attribute__ ((reqd_work_group_size(32, 1, 1))) scan_argmin_float32(__global float const *__restrict__ a, long const n0, long const length, long const groups_per_part, long const part_length, int const chunk, int const team_bits, int const storing, __global long *__restrict__ part_bests, long const parts, __global long *__restrict__ index, long const index_start, long const index_stride0, long const index_stride1, __global float *__restrict__ value, long const value_start, long const value_stride0, long const value_stride1, int const wants_value, long const a_start, long const a_stride0)
{
  int base;
  char best_found;
  char best_found_0;
  int best_index;
  int best_index_0;
  float best_value;
  float best_value_0;
  int candidate_index;
  float candidate_value;
  float candidate_value_0;
  int count;
  int distance;
  int earlier;
  int entry;
  __local float entry_0[480];
  __local int entry_1[480];
  int final;
  int first;
  int has_entry;
  int has_partner;
  int has_partner_0;
  int high;
  int i0_0;
  int i0_1;
  int inside;
  int is_listed;
  char is_row;
  int item_0;
  int j_0;
  int j_1;
  int last;
  int last_0;
  int level_0;
  int level_2;
  int listed_position;
  int low;
  long member;
  int mine;
  int n_entry_turn;
  int n_level;
  int n_level_0;
  int n_listed;
  int n_round;
  int n_u;
  int n_u_0;
  int n_u_1;
  int n_u_2;
  int offset;
  long part;
  int partner;
  int partner_0;
  int place;
  int place_0;
  int place_1;
  int place_2;
  int position;
  int position_0;
  int records_best;
  int remaining;
  int round_length;
  long row;
  long row_0;
  int row_bits;
  __local char shared_found[32];
  __local char shared_found_0[32];
  __local int shared_index[32];
  __local int shared_index_0[32];
  __local float shared_value[32];
  __local float shared_value_0[32];
  int source;
  long spot;
  long spot_0;
  int start;
  int stores;
  long stride;
  long stride_0;
  int team;
  int team_bits_0;
  int turn;
  int u_1;
  int u_3;

  part = (long) ((ulong) (gid(0)) / (ulong) (groups_per_part));
  member = gid(0) - part * groups_per_part;
  first = (int) (part * part_length);
  count = (int) (((part_length < length - first) ? part_length : length - first));
  team_bits_0 = team_bits;
  item_0 = lid(0);
  row_bits = 5 - team_bits_0;
  high = item_0 >> team_bits_0;
  low = item_0 - (high << team_bits_0);
  row = (member << row_bits) + high;
  is_row = row < n0;
  row_0 = ((row < n0 - 1) ? row : n0 - 1);
  i0_0 = (int) (row_0);
  i0_1 = (int) (row_0);
  best_value = INFINITY;
  best_index = -1;
  best_found = false;
  n_listed = (int) (((0 < storing) ? part : 0L));
  team = 1 << team_bits_0;
  has_entry = (int) (low < n_listed);
  if (has_entry > 0)
  {
    n_entry_turn = (int) ((uint) (n_listed - low + team - 1) / (uint) (team));
    __attribute__((opencl_unroll_hint(1)))
    for (int entry_turn = 0; entry_turn < n_entry_turn; ++entry_turn)
    {
      entry = low + entry_turn * team;
      listed_position = (int) (part_bests[row_0 * parts + entry]);
      is_listed = (int) (-1 < listed_position);
      if (is_listed > 0)
      {
        j_0 = listed_position;
        candidate_value = a[a_start + a_stride0 * i0_1 + j_0];
        candidate_index = j_0;
        argred_argmin_step_float32_int32(best_value, best_index, best_found, candidate_value, candidate_index, true, &(best_value), &(best_index), &(best_found));
      }
    }
  }
  shared_value[item_0] = best_value;
  shared_index[item_0] = best_index;
  shared_found[item_0] = best_found;
  barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet */;
  n_level = team_bits_0;
  __attribute__((opencl_unroll_hint(1)))
  for (int level = 0; level < n_level; ++level)
  {
    level_0 = level;
    remaining = 1 << (team_bits_0 - 1 - level_0);
    has_partner = (int) (low < remaining);
    if (has_partner > 0)
    {
      partner = item_0 + remaining;
      argred_argmin_step_float32_int32(best_value, best_index, best_found, shared_value[partner], shared_index[partner], shared_found[partner], &(best_value), &(best_index), &(best_found));
      shared_value[item_0] = best_value;
      shared_index[item_0] = best_index;
      shared_found[item_0] = best_found;
    }
    barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_0 */;
  }
  round_length = chunk << team_bits_0;
  mine = item_0 * chunk;
  last = (int) (length - 1);
  n_round = (int) ((long) ((ulong) (count + round_length - 1) / (ulong) (round_length)));
  __attribute__((opencl_unroll_hint(1)))
  for (int round = 0; round < n_round; ++round)
  {
    base = first + round * round_length;
    n_u = chunk;
    __attribute__((opencl_unroll_hint(5)))
    for (int u = 0; u < n_u; ++u)
    {
      turn = u;
      offset = (turn << team_bits_0) + low;
      place = high * round_length + offset;
      last_0 = (int) (length - 1);
      j_1 = ((base + offset < last_0) ? base + offset : last_0);
      candidate_value_0 = a[a_start + a_stride0 * i0_0 + j_1];
      entry_0[place] = candidate_value_0;
    }
    barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_1 */;
    start = base + low * chunk;
    best_value_0 = best_value;
    best_index_0 = best_index;
    best_found_0 = best_found && low < 1;
    n_u_0 = chunk;
    __attribute__((opencl_unroll_hint(5)))
    for (int u_0 = 0; u_0 < n_u_0; ++u_0)
    {
      place_0 = mine + u_0;
      u_1 = u_0;
      position = ((start + u_1 < last) ? start + u_1 : last);
      argred_argmin_next_float32_int32(best_value_0, best_index_0, best_found_0, entry_0[place_0], position, true, &(best_value_0), &(best_index_0), &(best_found_0));
    }
    n_level_0 = team_bits_0;
    __attribute__((opencl_unroll_hint(1)))
    for (int level_1 = 0; level_1 < n_level_0; ++level_1)
    {
      level_2 = level_1;
      distance = 1 << level_2;
      shared_value_0[item_0] = best_value_0;
      shared_index_0[item_0] = best_index_0;
      shared_found_0[item_0] = best_found_0;
      has_partner_0 = (int) (distance - 1 < low);
      barrier(CLK_LOCAL_MEM_FENCE) /* for shared_found_0 (keep_2 depends on set_shared_found_1) */;
      if (has_partner_0 > 0)
      {
        partner_0 = item_0 - distance;
        argred_argmin_step_float32_int32(best_value_0, best_index_0, best_found_0, shared_value_0[partner_0], shared_index_0[partner_0], shared_found_0[partner_0], &(best_value_0), &(best_index_0), &(best_found_0));
      }
      barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_2 */;
    }
    shared_value_0[item_0] = best_value_0;
    shared_index_0[item_0] = best_index_0;
    shared_found_0[item_0] = best_found_0;
    barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_3 */;
    earlier = item_0 - ((0 < low) ? 1 : 0);
    best_value_0 = ((0 < low) ? shared_value_0[earlier] : best_value);
    best_index_0 = ((0 < low) ? shared_index_0[earlier] : best_index);
    best_found_0 = ((0 < low) ? shared_found_0[earlier] : best_found);
    final = item_0 + (1 << team_bits_0) - 1 - low;
    best_value = shared_value_0[final];
    best_index = shared_index_0[final];
    best_found = shared_found_0[final];
    stores = (int) (0 < storing);
    if (stores > 0)
    {
      n_u_1 = chunk;
      __attribute__((opencl_unroll_hint(5)))
      for (int u_2 = 0; u_2 < n_u_1; ++u_2)
      {
        place_1 = mine + u_2;
        u_3 = u_2;
        position_0 = ((start + u_3 < last) ? start + u_3 : last);
        argred_argmin_next_float32_int32(best_value_0, best_index_0, best_found_0, entry_0[place_1], position_0, true, &(best_value_0), &(best_index_0), &(best_found_0));
        entry_0[place_1] = best_value_0;
        entry_1[place_1] = best_index_0;
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_4 */;
    place_2 = high * round_length + low;
    inside = ((((last - base - low) >> team_bits_0) + 1 < chunk) ? ((last - base - low) >> team_bits_0) + 1 : chunk);
    spot = index_start + i0_0 * index_stride0 + (base + low) * index_stride1;
    spot_0 = value_start + i0_0 * value_stride0 + (base + low) * value_stride1;
    stride = (1 << team_bits_0) * index_stride1;
    stride_0 = (1 << team_bits_0) * value_stride1;
    source = place_2;
    n_u_2 = ((is_row && 0 < storing) ? inside : 0);
    __attribute__((opencl_unroll_hint(1)))
    for (int u_4 = 0; u_4 < n_u_2; ++u_4)
    {
      index[spot] = (long) (entry_1[source]);
      if (0 < wants_value)
        value[spot_0] = entry_0[source];
      source = source + (1 << team_bits_0);
      spot = spot + stride;
      spot_0 = spot_0 + stride_0;
    }
    barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_5 */;
  }
  records_best = (int) (is_row && low < 1 && !(0 < storing));
  if (records_best > 0)
    part_bests[row_0 * parts + part] = (long) (best_index);
}
