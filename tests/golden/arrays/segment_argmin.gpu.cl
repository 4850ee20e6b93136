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

__kernel void __attribute__ ((reqd_work_group_size(32, 1, 1))) segments_argmin_float32(long const tiles, long const n_offsets, __global long *__restrict__ scratch, int const probes, __global long const *__restrict__ offsets, long const offsets_start, long const offsets_stride0)
{
  long edge;
  long high;
  char is_before;
  int is_edge;
  int is_open;
  long low;
  long middle;
  int n_probe;
  long offset;
  long tile;

  tile = (long) (gid(0) * 32 + lid(0));
  is_edge = (int) (tile < tiles + 1);
  if (is_edge > 0)
  {
    edge = tile * 480;
    low = ((tile < tiles) ? 0L : n_offsets);
    high = ((0 < tile) ? n_offsets : 0L);
    n_probe = probes;
    __attribute__((opencl_unroll_hint(1)))
    for (int probe = 0; probe < n_probe; ++probe)
    {
      is_open = (int) (low < high);
      if (is_open > 0)
      {
        middle = low + ((high - low) >> 1);
        offset = offsets[offsets_start + middle * offsets_stride0];
        is_before = offset < edge + 1;
        low = (is_before ? middle + 1 : low);
        high = (is_before ? high : middle);
      }
    }
    scratch[1 + tile] = low;
    if (tile < 1)
      scratch[0] = 0L;
  }
}

__kernel void __attribute__ ((reqd_work_group_size(32, 1, 1))) segments_argmin_float32_0(__global float const *__restrict__ a, long const length, long const tiles, long const rounds, long const n_offsets, __global long *__restrict__ index, __global long *__restrict__ scratch, __global long const *__restrict__ offsets, long const offsets_start, long const offsets_stride0, long const a_start)
{
  int base;
  int began_earlier;
  char best_found;
  char best_found_0;
  int best_index;
  int best_index_0;
  float best_value;
  float best_value_0;
  int block;
  int blocks;
  float candidate_value;
  float candidate_value_0;
  __local float carried[2];
  __local int carried_0[2];
  __local char carried_1[2];
  int chunk;
  int chunk_0;
  int chunk_1;
  int chunk_2;
  int count;
  int edge_0;
  int end;
  int end_0;
  int entry;
  int entry_0;
  int final;
  int final_0;
  int following;
  int from;
  int has_block;
  int has_elements;
  int has_entry;
  int has_entry_0;
  int is_leader;
  int is_leader_0;
  int is_leftover;
  int is_long;
  int is_new;
  int is_segment;
  char is_sound;
  char is_whole;
  int is_whole_0;
  int item_1;
  int j_0;
  int j_1;
  __local float key[480];
  int last;
  int last_0;
  int last_1;
  int length_0;
  int length_1;
  int low_0;
  __local uchar mark[480];
  int n_entry_turn;
  int n_entry_turn_0;
  int n_round;
  int n_rounds;
  int n_top;
  int n_top_0;
  int n_top_1;
  int n_u;
  int number;
  int number_0;
  long offset_0;
  long offset_1;
  long offset_2;
  long offset_3;
  long offsets_before;
  int offsets_before_0;
  long offsets_before_1;
  int offsets_before_2;
  long offsets_before_3;
  int place;
  int place_0;
  int position;
  int position_0;
  int side;
  int side_0;
  int slot;
  int slot_0;
  int slot_1;
  int slot_2;
  int stop;
  int tile_0;
  __local float top[35];
  __local int top_0[35];

  item_1 = lid(0);
  is_leader = (int) (item_1 < 1);
  if (is_leader > 0)
  {
    carried[0] = INFINITY;
    carried_0[0] = -1;
    carried_1[0] = false;
  }
  n_rounds = (int) (((rounds < tiles - gid(0) * rounds) ? rounds : tiles - gid(0) * rounds));
  offsets_before = scratch[1 + ((gid(0) * rounds < tiles) ? gid(0) * rounds : tiles)];
  offsets_before_0 = (int) (offsets_before);
  offsets_before_1 = scratch[1 + ((gid(0) * rounds + 1 < tiles) ? gid(0) * rounds + 1 : tiles)];
  offsets_before_2 = (int) (offsets_before_1);
  n_round = n_rounds;
  __attribute__((opencl_unroll_hint(1)))
  for (int round = 0; round < n_round; ++round)
  {
    tile_0 = (int) (gid(0) * rounds + round);
    side = round & 1;
    base = tile_0 * 480;
    length_0 = (int) (length);
    stop = ((base + 480 < length_0) ? base + 480 : length_0);
    count = offsets_before_2 - offsets_before_0;
    offsets_before_3 = scratch[1 + ((tile_0 + 2 < tiles) ? (long) (tile_0 + 2) : tiles)];
    following = (int) (offsets_before_3);
    length_1 = (int) (length);
    is_whole = base + 479 < length_1;
    is_whole_0 = (int) (is_whole != 0);
    if (is_whole_0 > 0)
    {
      __attribute__((opencl_unroll_hint))
      for (int u = 0; u <= 14; ++u)
      {
        j_0 = base + item_1 + u * 32;
        candidate_value = a[a_start + j_0];
        key[32 * u + item_1] = candidate_value;
      }
    }
    n_u = ((!is_whole && 0 < length_1) ? 15 : 0);
    __attribute__((opencl_unroll_hint(1)))
    for (int u_0 = 0; u_0 < n_u; ++u_0)
    {
      last = (int) (length - 1);
      j_1 = ((base + u_0 * 32 + item_1 < last) ? base + u_0 * 32 + item_1 : last);
      candidate_value_0 = a[a_start + j_1];
      key[32 * u_0 + item_1] = candidate_value_0;
    }
    __attribute__((opencl_unroll_hint))
    for (int u_1 = 0; u_1 <= 14; ++u_1)
      mark[32 * u_1 + item_1] = (uchar) (0);
    barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet */;
    has_entry = (int) (item_1 < count);
    if (has_entry > 0)
    {
      n_entry_turn = (int) ((uint) (count - item_1 + 31) / 32U);
      __attribute__((opencl_unroll_hint(1)))
      for (int entry_turn = 0; entry_turn < n_entry_turn; ++entry_turn)
      {
        entry = item_1 + entry_turn * 32;
        number = offsets_before_0 + entry;
        offset_0 = offsets[offsets_start + ((number - 1 < 0) ? 0 : number - 1) * offsets_stride0];
        last_0 = (int) (n_offsets - 1);
        offset_1 = offsets[offsets_start + ((number < last_0) ? number : last_0) * offsets_stride0];
        is_sound = -1 < offset_0 && ((offset_0 < base) ? (long) (base) : offset_0) - 1 < offset_1 && offset_1 < stop + 1;
        if (!is_sound)
          scratch[0] = 1L;
        is_new = (int) (is_sound && base < offset_1 && (offset_0 < offset_1 || offsets_before_0 + entry < 1));
        if (is_new > 0)
        {
          final = (int) (offset_1 - base - 1);
          chunk = (int) ((uint) (final) / 15U);
          mark[-479 * chunk + 32 * final] = (uchar) (1);
        }
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_0 */;
    best_value = INFINITY;
    best_index = -1;
    best_found = false;
    __attribute__((opencl_unroll_hint))
    for (int u_2 = 0; u_2 <= 14; ++u_2)
    {
      place = item_1 * 15 + u_2;
      position = u_2;
      argred_argmin_next_float32_int32(best_value, best_index, best_found, key[place], position, true, &(best_value), &(best_index), &(best_found));
      best_found = mark[32 * u_2 + item_1] < 1;
      mark[32 * u_2 + item_1] = (uchar) (best_index);
    }
    top[item_1] = best_value;
    top_0[item_1] = base + item_1 * 15 + best_index;
    barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_1 */;
    has_block = (int) (item_1 < 3);
    if (has_block > 0)
    {
      best_value = INFINITY;
      best_index = -1;
      best_found = false;
      __attribute__((opencl_unroll_hint(4)))
      for (int top_1 = 0; top_1 <= 8; ++top_1)
      {
        slot = item_1 * 9 + top_1;
        argred_argmin_next_float32_int32(best_value, best_index, best_found, top[slot], top_0[slot], true, &(best_value), &(best_index), &(best_found));
      }
      top[32 + item_1] = best_value;
      top_0[32 + item_1] = best_index;
    }
    barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_2 */;
    has_entry_0 = (int) (item_1 < count + 1);
    if (has_entry_0 > 0)
    {
      n_entry_turn_0 = (int) ((uint) (count + 1 - item_1 + 31) / 32U);
      __attribute__((opencl_unroll_hint(1)))
      for (int entry_turn_0 = 0; entry_turn_0 < n_entry_turn_0; ++entry_turn_0)
      {
        entry_0 = item_1 + entry_turn_0 * 32;
        number_0 = offsets_before_0 + entry_0;
        offset_2 = offsets[offsets_start + ((number_0 - 1 < 0) ? 0 : number_0 - 1) * offsets_stride0];
        last_1 = (int) (n_offsets - 1);
        offset_3 = offsets[offsets_start + ((number_0 < last_1) ? number_0 : last_1) * offsets_stride0];
        end = (int) (offset_2);
        end_0 = (int) (offset_3);
        best_value_0 = INFINITY;
        best_index_0 = -1;
        best_found_0 = false;
        low_0 = ((end < base) ? base : end);
        end_0 = ((entry_0 < count) ? ((end_0 < stop) ? end_0 : stop) : stop);
        has_elements = (int) (low_0 < end_0);
        if (has_elements > 0)
        {
          began_earlier = (int) (end < base);
          if (began_earlier > 0)
          {
            best_value_0 = carried[side];
            best_index_0 = carried_0[side];
            best_found_0 = carried_1[side];
          }
          from = low_0 - base;
          final_0 = end_0 - base - 1;
          chunk_0 = (int) ((uint) (from) / 15U);
          chunk_1 = (int) ((uint) (final_0) / 15U);
          edge_0 = ((chunk_1 - chunk_0 < 9) ? chunk_1 : (int) ((uint) (chunk_0 + 8) / 9U) * 9);
          n_top = edge_0 - chunk_0;
          __attribute__((opencl_unroll_hint(4)))
          for (int top_2 = 0; top_2 < n_top; ++top_2)
          {
            slot_0 = chunk_0 + top_2;
            argred_argmin_next_float32_int32(best_value_0, best_index_0, best_found_0, top[slot_0], top_0[slot_0], true, &(best_value_0), &(best_index_0), &(best_found_0));
          }
          is_long = (int) (edge_0 < chunk_1);
          if (is_long > 0)
          {
            blocks = (int) ((uint) (chunk_1 - edge_0) / 9U);
            block = 32 + (int) ((uint) (edge_0) / 9U);
            n_top_0 = blocks;
            __attribute__((opencl_unroll_hint(4)))
            for (int top_3 = 0; top_3 < n_top_0; ++top_3)
            {
              slot_1 = block + top_3;
              argred_argmin_next_float32_int32(best_value_0, best_index_0, best_found_0, top[slot_1], top_0[slot_1], true, &(best_value_0), &(best_index_0), &(best_found_0));
            }
            n_top_1 = chunk_1 - edge_0 - blocks * 9;
            __attribute__((opencl_unroll_hint(4)))
            for (int top_4 = 0; top_4 < n_top_1; ++top_4)
            {
              slot_2 = edge_0 + blocks * 9 + top_4;
              argred_argmin_next_float32_int32(best_value_0, best_index_0, best_found_0, top[slot_2], top_0[slot_2], true, &(best_value_0), &(best_index_0), &(best_found_0));
            }
          }
          chunk_2 = (int) ((uint) (final_0) / 15U);
          place_0 = chunk_1 * 15 + mark[-479 * chunk_2 + 32 * final_0];
          position_0 = base + place_0;
          argred_argmin_next_float32_int32(best_value_0, best_index_0, best_found_0, key[place_0], position_0, true, &(best_value_0), &(best_index_0), &(best_found_0));
        }
        is_segment = (int) (0 < offsets_before_0 + entry_0 && entry_0 < count);
        if (is_segment > 0)
          index[entry_0 - 1 + offsets_before_0] = (long) (best_index_0);
        is_leftover = (int) (count - 1 < entry_0);
        if (is_leftover > 0)
        {
          carried[1 - side] = best_value_0;
          carried_0[1 - side] = best_index_0;
          carried_1[1 - side] = best_found_0;
        }
      }
    }
    offsets_before_0 = offsets_before_2;
    offsets_before_2 = following;
    barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_3 */;
  }
  is_leader_0 = (int) (item_1 < 1);
  if (is_leader_0 > 0)
  {
    side_0 = n_rounds & 1;
    scratch[2 + gid(0) + tiles] = (long) (carried_0[side_0]);
  }
}

__kernel void __attribute__ ((reqd_work_group_size(32, 1, 1))) segments_argmin_float32_1(__global float const *__restrict__ a, long const tiles, long const rounds, long const n_offsets, __global long *__restrict__ index, __global long const *__restrict__ scratch, __global long const *__restrict__ offsets, long const offsets_start, long const offsets_stride0, long const parts, long const a_start)
{
  char best_found_1;
  int best_index_1;
  float best_value_1;
  int candidate_index_1;
  int candidate_index_2;
  float candidate_value_1;
  float candidate_value_2;
  int ends_here;
  int entry_1;
  int has_entry_1;
  int has_partner;
  int has_segment;
  int is_listed;
  int item_3;
  int j_2;
  int j_3;
  int level_0;
  int listed_position;
  int n_entry_turn_1;
  int n_listed;
  int n_segment_turn;
  long offset_4;
  long offsets_before_4;
  long offsets_before_5;
  long origin;
  int partner;
  int remaining;
  long segment;
  __local char shared_found[32];
  __local int shared_index[32];
  __local float shared_value[32];
  int spans_parts;
  long spoilt;
  long worker;

  item_3 = lid(0);
  offsets_before_4 = scratch[1 + ((gid(0) * rounds < tiles) ? gid(0) * rounds : tiles)];
  origin = (long) (gid(0));
  offsets_before_5 = scratch[1 + (((gid(0) + 1) * rounds < tiles) ? (gid(0) + 1) * rounds : tiles)];
  ends_here = (int) (scratch[0] < 1 && 0 < offsets_before_4 && offsets_before_4 < offsets_before_5);
  if (ends_here > 0)
  {
    offset_4 = offsets[offsets_start + (offsets_before_4 - 1) * offsets_stride0];
    origin = (long) ((ulong) (offset_4) / (ulong) (rounds * 480));
  }
  best_value_1 = INFINITY;
  best_index_1 = -1;
  best_found_1 = false;
  n_listed = (int) (gid(0) - origin);
  has_entry_1 = (int) (item_3 < n_listed);
  if (has_entry_1 > 0)
  {
    n_entry_turn_1 = (int) ((uint) (n_listed - item_3 + 31) / 32U);
    __attribute__((opencl_unroll_hint(1)))
    for (int entry_turn_1 = 0; entry_turn_1 < n_entry_turn_1; ++entry_turn_1)
    {
      entry_1 = item_3 + entry_turn_1 * 32;
      listed_position = (int) (scratch[2 + entry_1 + origin + tiles]);
      is_listed = (int) (-1 < listed_position);
      if (is_listed > 0)
      {
        j_2 = listed_position;
        candidate_value_1 = a[a_start + j_2];
        candidate_index_1 = j_2;
        argred_argmin_step_float32_int32(best_value_1, best_index_1, best_found_1, candidate_value_1, candidate_index_1, true, &(best_value_1), &(best_index_1), &(best_found_1));
      }
    }
  }
  shared_value[item_3] = best_value_1;
  shared_index[item_3] = best_index_1;
  shared_found[item_3] = best_found_1;
  barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_4 */;
  __attribute__((opencl_unroll_hint(1)))
  for (int level = 0; level <= 4; ++level)
  {
    level_0 = level;
    remaining = 1 << (4 - level_0);
    has_partner = (int) (item_3 < remaining);
    if (has_partner > 0)
    {
      partner = item_3 + remaining;
      argred_argmin_step_float32_int32(best_value_1, best_index_1, best_found_1, shared_value[partner], shared_index[partner], shared_found[partner], &(best_value_1), &(best_index_1), &(best_found_1));
      shared_value[item_3] = best_value_1;
      shared_index[item_3] = best_index_1;
      shared_found[item_3] = best_found_1;
    }
    barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_5 */;
  }
  spans_parts = (int) (item_3 < 1 && origin < gid(0));
  if (spans_parts > 0)
  {
    j_3 = (int) (index[offsets_before_4 - 1]);
    candidate_value_2 = a[a_start + j_3];
    candidate_index_2 = j_3;
    argred_argmin_step_float32_int32(best_value_1, best_index_1, best_found_1, candidate_value_2, candidate_index_2, true, &(best_value_1), &(best_index_1), &(best_found_1));
    index[offsets_before_4 - 1] = (long) (best_index_1);
  }
  spoilt = ((0 < scratch[0]) ? n_offsets - 1 : 0L);
  worker = (long) (gid(0) * 32 + lid(0));
  has_segment = (int) (worker < spoilt);
  if (has_segment > 0)
  {
    n_segment_turn = (int) ((long) ((ulong) (spoilt - worker + parts * 32 - 1) / (ulong) (parts * 32)));
    __attribute__((opencl_unroll_hint(1)))
    for (int segment_turn = 0; segment_turn < n_segment_turn; ++segment_turn)
    {
      segment = worker + segment_turn * parts * 32;
      index[segment] = -1L;
    }
  }
}
