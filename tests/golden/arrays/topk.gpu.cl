// Program 1 of 3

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

static void argred_argmax_step_float32_int64(float const best_value, long const best_index, char const best_found, float const new_value, long const new_index, char const new_found, float *__restrict__ out_value, long *__restrict__ out_index, char *__restrict__ out_found);
__kernel void __attribute__ ((reqd_work_group_size(32, 1, 1))) argmax_float32(__global float const *__restrict__ a, __global long *__restrict__ index, __global float *__restrict__ value, long const wants_value, long const inner, long const length, long const rows, int const parts_0, int const team_bits_0, int const row_bits, int const spacing, int const workers, int const part_groups, long const pieces, int const piece_length, long const steps, long const tiles_0, long const turns, long const rows_per_turn, long const a_start, long const a_stride0, long const a_stride2, long const index_start, long const index_stride0, long const index_stride1, long const value_start, long const value_stride0, long const value_stride1, __global char *__restrict__ partial_found, __global long *__restrict__ partial_index, __global float *__restrict__ partial_value)
{
  float a_tile[8];
  long at2_0;
  float best_0;
  char best_found;
  long best_index;
  float best_value;
  int count;
  int cursor;
  long first;
  int first_row;
  int first_tile;
  int has_partner;
  int has_row;
  int has_vectors;
  int high;
  long i0_0;
  long i0_1;
  long i1_0;
  long i1_1;
  long i2_0;
  long i2_start[8];
  int is_leader;
  int is_partial;
  int is_whole;
  int item_0;
  int lane_ticket;
  float lane_value;
  int last;
  int level_0;
  int low;
  long n_level;
  long n_piece;
  long n_step;
  long n_turn;
  int offsets[8];
  long outer_0;
  long outer_1;
  int part;
  int partner;
  int remaining;
  long row;
  __local char shared_found[32];
  __local long shared_index[32];
  __local float shared_value[32];
  long slot;
  int stride;
  int ticket;
  float values[8];
  char winner_found;
  long winner_index;
  float winner_value;
  char wins;
  int worker;

  item_0 = (int) (lid(0));
  high = item_0 >> row_bits;
  low = item_0 - (high << row_bits);
  part = (int) ((uint) (gid(0)) / (uint) (((part_groups < 1) ? 1 : part_groups)));
  worker = (part << team_bits_0) + high;
  first_tile = (int) (gid(0) - part * part_groups);
  first_row = (first_tile << row_bits) + low;
  n_turn = ((part < parts_0 && gid(0) - part * part_groups < tiles_0) ? turns : 0L);
  __attribute__((opencl_unroll_hint(1)))
  for (long turn = 0; turn < n_turn; ++turn)
  {
    row = first_row + turn * rows_per_turn;
    best_value = -INFINITY;
    best_index = -1L;
    best_found = false;
    has_row = (int) (row < rows);
    if (has_row > 0)
    {
      outer_0 = (long) ((ulong) (row) / (ulong) (inner));
      i1_0 = row - outer_0 * inner;
      i0_0 = outer_0;
      n_piece = pieces;
      __attribute__((opencl_unroll_hint(1)))
      for (long piece = 0; piece < n_piece; ++piece)
      {
        first = piece * piece_length;
        count = (int) (((piece_length < length - first) ? (long) (piece_length) : length - first));
        has_vectors = (int) (worker < count);
        if (has_vectors > 0)
        {
          cursor = worker;
          stride = workers;
          last = count - 1;
          lane_value = -INFINITY;
          lane_ticket = cursor;
          n_step = steps;
          __attribute__((opencl_unroll_hint(1)))
          for (long step = 0; step < n_step; ++step)
          {
            __attribute__((opencl_unroll_hint))
            for (long u = 0; u <= 7; ++u)
            {
              offsets[u] = ((cursor < last) ? cursor : last);
              cursor = cursor + stride;
            }
            __attribute__((opencl_unroll_hint))
            for (long i2_slot = 0; i2_slot <= 7; ++i2_slot)
              i2_start[i2_slot] = first + offsets[i2_slot];
            __attribute__((opencl_unroll_hint))
            for (long i2_slot_0 = 0; i2_slot_0 <= 7; ++i2_slot_0)
              a_tile[i2_slot_0] = a[a_start + a_stride0 * i0_0 + a_stride2 * i2_start[i2_slot_0] + i1_0];
            __attribute__((opencl_unroll_hint))
            for (long i2_slot_1 = 0; i2_slot_1 <= 7; ++i2_slot_1)
              values[i2_slot_1] = a_tile[i2_slot_1];
            __attribute__((opencl_unroll_hint))
            for (long u_0 = 0; u_0 <= 7; ++u_0)
            {
              ticket = offsets[u_0];
              wins = lane_value == lane_value && !(values[u_0] <= lane_value);
              lane_value = (wins ? values[u_0] : lane_value);
              lane_ticket = (wins ? ticket : lane_ticket);
            }
          }
          i2_0 = first + lane_ticket;
          winner_value = lane_value;
          winner_index = i2_0;
          winner_found = true;
          argred_argmax_step_float32_int64(best_value, best_index, best_found, winner_value, winner_index, winner_found, &(best_value), &(best_index), &(best_found));
        }
      }
    }
    n_level = (long) (team_bits_0);
    __attribute__((opencl_unroll_hint(1)))
    for (long level = 0; level < n_level; ++level)
    {
      level_0 = (int) (level);
      remaining = 1 << (team_bits_0 - 1 - level_0);
      shared_value[item_0] = best_value;
      shared_index[item_0] = best_index;
      shared_found[item_0] = best_found;
      has_partner = (int) (high < remaining);
      barrier(CLK_LOCAL_MEM_FENCE) /* for shared_found (keep_0 depends on set_shared_found) */;
      if (has_partner > 0)
      {
        partner = item_0 + remaining * spacing;
        argred_argmax_step_float32_int64(best_value, best_index, best_found, shared_value[partner], shared_index[partner], shared_found[partner], &(best_value), &(best_index), &(best_found));
      }
      barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet */;
    }
    is_leader = (int) (row < rows && high < 1);
    if (is_leader > 0)
    {
      is_partial = (int) (1 < parts_0);
      if (is_partial > 0)
      {
        slot = row * parts_0 + part;
        partial_value[slot] = best_value;
        partial_index[slot] = best_index;
        partial_found[slot] = best_found;
      }
      is_whole = (int) (parts_0 < 2);
      if (is_whole > 0)
      {
        outer_1 = (long) ((ulong) (row) / (ulong) (inner));
        i1_1 = row - outer_1 * inner;
        i0_1 = outer_1;
        best_0 = best_value;
        at2_0 = best_index;
        index[index_start + index_stride0 * i0_1 + index_stride1 * i1_1] = ((at2_0 < 0) ? -1L : at2_0);
        if (wants_value)
          value[value_start + value_stride0 * i0_1 + value_stride1 * i1_1] = best_0;
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_0 */;
  }
}

__kernel void __attribute__ ((reqd_work_group_size(32, 1, 1))) argmax_float32_0(__global long *__restrict__ index, __global float *__restrict__ value, long const wants_value, long const inner, long const rows, int const parts_0, int const team_bits_1, int const row_bits_0, int const workers_0, long const tiles_1, long const turns_0, long const rows_per_turn_0, long const index_start, long const index_stride0, long const index_stride1, long const value_start, long const value_stride0, long const value_stride1, __global char const *__restrict__ partial_found, __global long const *__restrict__ partial_index, __global float const *__restrict__ partial_value)
{
  long at2_1;
  float best_1;
  char best_found_0;
  long best_index_0;
  float best_value_0;
  int first_row_0;
  int first_tile_0;
  int has_partner_0;
  int has_row_0;
  int high_0;
  long i0_2;
  long i1_2;
  int is_leader_0;
  int item_2;
  int level_2;
  int low_0;
  long n_level_0;
  long n_turn_0;
  long n_turn_1;
  long outer_2;
  int part_0;
  int partner_0;
  int remaining_0;
  long row_0;
  __local char shared_found_0[32];
  __local long shared_index_0[32];
  __local float shared_value_0[32];

  item_2 = (int) (lid(0));
  high_0 = item_2 >> team_bits_1;
  low_0 = item_2 - (high_0 << team_bits_1);
  first_tile_0 = (int) (gid(0));
  first_row_0 = (first_tile_0 << row_bits_0) + high_0;
  n_turn_0 = ((1 < parts_0 && gid(0) < tiles_1) ? turns_0 : 0L);
  __attribute__((opencl_unroll_hint(1)))
  for (long turn_0 = 0; turn_0 < n_turn_0; ++turn_0)
  {
    row_0 = first_row_0 + turn_0 * rows_per_turn_0;
    best_value_0 = -INFINITY;
    best_index_0 = -1L;
    best_found_0 = false;
    has_row_0 = (int) (row_0 < rows);
    if (has_row_0 > 0)
    {
      n_turn_1 = (long) ((int) ((uint) (parts_0 + workers_0 - 1) / (uint) (workers_0)));
      __attribute__((opencl_unroll_hint(4)))
      for (long turn_1 = 0; turn_1 < n_turn_1; ++turn_1)
      {
        part_0 = (int) (((low_0 + turn_1 * workers_0 < parts_0 - 1) ? low_0 + turn_1 * workers_0 : (long) (parts_0 - 1)));
        argred_argmax_step_float32_int64(best_value_0, best_index_0, best_found_0, partial_value[row_0 * parts_0 + part_0], partial_index[row_0 * parts_0 + part_0], partial_found[row_0 * parts_0 + part_0], &(best_value_0), &(best_index_0), &(best_found_0));
      }
    }
    n_level_0 = (long) (team_bits_1);
    __attribute__((opencl_unroll_hint(1)))
    for (long level_1 = 0; level_1 < n_level_0; ++level_1)
    {
      level_2 = (int) (level_1);
      remaining_0 = 1 << (team_bits_1 - 1 - level_2);
      shared_value_0[item_2] = best_value_0;
      shared_index_0[item_2] = best_index_0;
      shared_found_0[item_2] = best_found_0;
      has_partner_0 = (int) (low_0 < remaining_0);
      barrier(CLK_LOCAL_MEM_FENCE) /* for shared_found_0 (keep_2 depends on set_shared_found_0) */;
      if (has_partner_0 > 0)
      {
        partner_0 = item_2 + remaining_0;
        argred_argmax_step_float32_int64(best_value_0, best_index_0, best_found_0, shared_value_0[partner_0], shared_index_0[partner_0], shared_found_0[partner_0], &(best_value_0), &(best_index_0), &(best_found_0));
      }
      barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_1 */;
    }
    is_leader_0 = (int) (row_0 < rows && low_0 < 1);
    if (is_leader_0 > 0)
    {
      outer_2 = (long) ((ulong) (row_0) / (ulong) (inner));
      i1_2 = row_0 - outer_2 * inner;
      i0_2 = outer_2;
      best_1 = best_value_0;
      at2_1 = best_index_0;
      index[index_start + index_stride0 * i0_2 + index_stride1 * i1_2] = ((at2_1 < 0) ? -1L : at2_1);
      if (wants_value)
        value[value_start + value_stride0 * i0_2 + value_stride1 * i1_2] = best_1;
    }
    barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_2 */;
  }
}

static void argred_argmax_step_float32_int64(float const best_value, long const best_index, char const best_found, float const new_value, long const new_index, char const new_found, float *__restrict__ out_value, long *__restrict__ out_index, char *__restrict__ out_found)
{
  char wins;

  wins = new_found && (!best_found || ((new_index > best_index) ? best_value == best_value && !(new_value <= best_value) : !(new_value == new_value) || best_value <= new_value));
  out_value[0] = (wins ? new_value : best_value);
  out_index[0] = (wins ? new_index : best_index);
  out_found[0] = wins || best_found;
}

// Program 2 of 3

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

static void argred_argmax_beats_float32_int32(float const best_value, int const best_index, float const new_value, int const new_index, int *__restrict__ new_wins);
static void argred_argmax_beats_float32_int32(float const best_value, int const best_index, float const new_value, int const new_index, int *__restrict__ new_wins)
{
  new_wins[0] = ((new_value > best_value || best_value > new_value) ? ((new_value > best_value) ? 1 : 0) : (((new_index > best_index) ? best_value == best_value && !(new_value <= best_value) : !(new_value == new_value) || best_value <= new_value) ? 1 : 0));
}

__kernel void __attribute__ ((reqd_work_group_size(32, 1, 1))) sort_argmax_float32(__global float const *__restrict__ a, long const n0, long const pieces, int const list_bits, int const tile_row_bits, int const k_bits, long const entries, __global long const *__restrict__ listed, int const mode, long const kept, long const classes, long const members, __global long *__restrict__ index, long const index_start, long const index_stride0, long const index_stride1, int const wants_value, __global float *__restrict__ value, long const value_start, long const value_stride0, long const value_stride1, __global float *__restrict__ new0, __global int *__restrict__ new1, long const pitch, long const a_start, long const a_stride0)
{
  int at_0;
  int at_left;
  int at_right;
  int candidate_index;
  float candidate_value;
  int chunk_bits;
  int count;
  int done;
  int e;
  int e_0;
  int e_1;
  int e_2;
  int e_3;
  int e_4;
  int entry;
  long first_row;
  int has_entries;
  int has_job;
  int has_slot;
  int has_slot_0;
  int high;
  int high_0;
  int high_1;
  int high_2;
  int i0_0;
  int i0_1;
  int in_bits;
  int in_bits_0;
  char is_before;
  int is_entry;
  int is_final;
  int is_left;
  int is_listed;
  int is_member;
  int is_open;
  int is_result;
  int is_run;
  int item_0;
  int j_0;
  int job;
  int job_bits;
  int jobs;
  int k_here;
  int last_left;
  int last_right;
  long leader;
  int left;
  int level_0;
  int low;
  int low_0;
  int low_1;
  int low_2;
  long member;
  int middle;
  int n;
  int n_0;
  int n_job_turn;
  int n_level;
  int n_probe;
  int n_slot_turn;
  int n_slot_turn_0;
  int n_step;
  int one;
  int out_bits;
  int out_bits_0;
  int pair;
  long piece;
  int place;
  int place_0;
  int place_1;
  int place_2;
  int place_3;
  int place_4;
  int place_5;
  long place_6;
  int place_7;
  long position;
  int rest;
  int right;
  long row;
  long row_0;
  __local float run[528];
  __local int run_0[528];
  int run_bits;
  int run_bits_0;
  int run_length;
  int side;
  int skipped;
  int slot;
  int slot_0;
  int slot_1;
  int slots;
  int slots_0;
  int source;
  int steps;
  int target;
  long tile;
  int tile_rows;
  int wins;
  int wins_0;

  item_0 = lid(0);
  tile = (long) ((ulong) (gid(0)) / (ulong) (pieces));
  piece = gid(0) - tile * pieces;
  first_row = tile << tile_row_bits;
  tile_rows = (int) (((n0 - first_row < 1 << tile_row_bits) ? n0 - first_row : (long) (1 << tile_row_bits)));
  count = (int) (((entries - piece * 256 < 256) ? entries - piece * 256 : 256L));
  slots = tile_rows << list_bits;
  has_slot = (int) (item_0 < slots);
  if (has_slot > 0)
  {
    n_slot_turn = (int) ((uint) (slots - item_0 + 31) / 32U);
    __attribute__((opencl_unroll_hint(1)))
    for (int slot_turn = 0; slot_turn < n_slot_turn; ++slot_turn)
    {
      slot = item_0 + slot_turn * 32;
      high = slot >> list_bits;
      low = slot - (high << list_bits);
      is_entry = (int) (low < count);
      if (is_entry > 0)
      {
        row = first_row + high;
        i0_0 = (int) (row);
        entry = (int) (piece * 256 + low);
        position = (long) (entry);
        is_listed = (int) (mode == 2);
        if (is_listed > 0)
          position = listed[row * entries + entry] * classes + entry;
        is_member = (int) (mode == 3);
        if (is_member > 0)
        {
          member = (long) ((ulong) (entry) / (ulong) (kept));
          leader = listed[row * kept + entry - member * kept];
          position = ((member < members) ? leader + (member - (long) ((ulong) (leader) / (ulong) (classes))) * classes : entry + members * (classes - kept));
        }
        j_0 = (int) (position);
        candidate_value = a[a_start + a_stride0 * i0_0 + j_0];
        candidate_index = j_0;
        place = slot + (slot >> 5);
        run[place] = candidate_value;
        run_0[place] = candidate_index;
      }
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet */;
  side = 0;
  n_level = list_bits;
  __attribute__((opencl_unroll_hint(1)))
  for (int level = 0; level < n_level; ++level)
  {
    level_0 = level;
    in_bits = list_bits - level_0 + ((level_0 < k_bits) ? level_0 : k_bits);
    run_bits = ((level_0 + 1 < k_bits) ? level_0 + 1 : k_bits);
    out_bits = list_bits - level_0 - 1 + run_bits;
    chunk_bits = ((((out_bits + tile_row_bits - 5 < run_bits) ? out_bits + tile_row_bits - 5 : run_bits) < 0) ? 0 : ((out_bits + tile_row_bits - 5 < run_bits) ? out_bits + tile_row_bits - 5 : run_bits));
    job_bits = out_bits - chunk_bits;
    jobs = tile_rows << job_bits;
    has_job = (int) (item_0 < jobs);
    if (has_job > 0)
    {
      n_job_turn = (int) ((uint) (jobs - item_0 + 31) / 32U);
      __attribute__((opencl_unroll_hint(1)))
      for (int job_turn = 0; job_turn < n_job_turn; ++job_turn)
      {
        job = item_0 + job_turn * 32;
        high_0 = job >> job_bits;
        low_0 = job - (high_0 << job_bits);
        source = high_0 << in_bits;
        target = high_0 << out_bits;
        slot_0 = low_0 << chunk_bits;
        one = 1;
        k_here = (int) (((kept < count) ? kept : (long) (count)));
        in_bits_0 = ((level_0 < k_bits) ? level_0 : k_bits);
        out_bits_0 = ((level_0 + 1 < k_bits) ? level_0 + 1 : k_bits);
        pair = slot_0 >> out_bits_0;
        run_length = one << level_0;
        skipped = slot_0 - (pair << out_bits_0);
        rest = count - 2 * pair * run_length;
        n = ((((rest < ((run_length < k_here) ? run_length : k_here)) ? rest : ((run_length < k_here) ? run_length : k_here)) < 0) ? 0 : ((rest < ((run_length < k_here) ? run_length : k_here)) ? rest : ((run_length < k_here) ? run_length : k_here)));
        n_0 = ((((rest - run_length < ((run_length < k_here) ? run_length : k_here)) ? rest - run_length : ((run_length < k_here) ? run_length : k_here)) < 0) ? 0 : ((rest - run_length < ((run_length < k_here) ? run_length : k_here)) ? rest - run_length : ((run_length < k_here) ? run_length : k_here)));
        left = 2 * pair << in_bits_0;
        right = left + ((0 < n_0) ? one << in_bits_0 : 1);
        last_left = left + n - 1;
        last_right = right + n_0 - 1;
        steps = ((((n + n_0 < k_here) ? n + n_0 : k_here) - skipped < 1 << chunk_bits) ? ((n + n_0 < k_here) ? n + n_0 : k_here) - skipped : 1 << chunk_bits);
        has_entries = (int) (0 < steps);
        if (has_entries > 0)
        {
          low_1 = ((skipped - n_0 < 0) ? 0 : skipped - n_0);
          high_1 = ((skipped < n) ? skipped : n);
          n_probe = ((0 < skipped) ? in_bits_0 + 1 : 0);
          __attribute__((opencl_unroll_hint(1)))
          for (int probe = 0; probe < n_probe; ++probe)
          {
            is_open = (int) (low_1 < high_1);
            if (is_open > 0)
            {
              middle = low_1 + ((high_1 - low_1) >> 1);
              e = source + left + middle;
              place_0 = side + e + (e >> 5);
              e_0 = source + right + skipped - 1 - middle;
              place_1 = side + e_0 + (e_0 >> 5);
              argred_argmax_beats_float32_int32(run[place_1], run_0[place_1], run[place_0], run_0[place_0], &(wins));
              is_before = 0 < wins;
              low_1 = (is_before ? middle + 1 : low_1);
              high_1 = (is_before ? high_1 : middle);
            }
          }
          left = left + low_1;
          right = right + skipped - low_1;
          n_step = steps;
          __attribute__((opencl_unroll_hint(1)))
          for (int step = 0; step < n_step; ++step)
          {
            at_left = ((left < last_left) ? left : last_left);
            at_right = ((right < last_right) ? right : last_right);
            e_1 = source + at_left;
            place_2 = side + e_1 + (e_1 >> 5);
            e_2 = source + at_right;
            place_3 = side + e_2 + (e_2 >> 5);
            argred_argmax_beats_float32_int32(run[place_3], run_0[place_3], run[place_2], run_0[place_2], &(wins_0));
            is_left = (wins_0 | ((last_right < right) ? 1 : 0)) & ((last_left < left) ? 0 : 1);
            done = step;
            at_0 = ((0 < is_left) ? at_left : at_right);
            e_3 = source + at_0;
            place_4 = side + e_3 + (e_3 >> 5);
            e_4 = target + slot_0 + done;
            place_5 = 264 - side + e_4 + (e_4 >> 5);
            run[place_5] = run[place_4];
            run_0[place_5] = run_0[place_4];
            left = left + is_left;
            right = right + 1 - is_left;
          }
        }
      }
    }
    side = 264 - side;
    barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_0 */;
  }
  run_bits_0 = ((list_bits < k_bits) ? list_bits : k_bits);
  slots_0 = tile_rows << run_bits_0;
  has_slot_0 = (int) (item_0 < slots_0);
  if (has_slot_0 > 0)
  {
    n_slot_turn_0 = (int) ((uint) (slots_0 - item_0 + 31) / 32U);
    __attribute__((opencl_unroll_hint(1)))
    for (int slot_turn_0 = 0; slot_turn_0 < n_slot_turn_0; ++slot_turn_0)
    {
      slot_1 = item_0 + slot_turn_0 * 32;
      high_2 = slot_1 >> run_bits_0;
      low_2 = slot_1 - (high_2 << run_bits_0);
      is_result = (int) (low_2 < count && low_2 < kept);
      if (is_result > 0)
      {
        row_0 = first_row + high_2;
        place_6 = (piece << run_bits_0) + low_2;
        i0_1 = (int) (row_0);
        place_7 = side + slot_1 + (slot_1 >> 5);
        is_final = (int) (pieces < 2);
        if (is_final > 0)
        {
          index[index_start + i0_1 * index_stride0 + place_6 * index_stride1] = (long) (run_0[place_7]);
          if (0 < wants_value)
            value[value_start + i0_1 * value_stride0 + place_6 * value_stride1] = run[place_7];
        }
        is_run = (int) (!(pieces < 2));
        if (is_run > 0)
        {
          new0[row_0 * pitch + place_6] = run[place_7];
          new1[row_0 * pitch + place_6] = run_0[place_7];
        }
      }
    }
  }
}

// Program 3 of 3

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

static void argred_argmax_beats_float32_int32(float const best_value, int const best_index, float const new_value, int const new_index, int *__restrict__ new_wins);
static void argred_argmax_beats_float32_int32(float const best_value, int const best_index, float const new_value, int const new_index, int *__restrict__ new_wins)
{
  new_wins[0] = ((new_value > best_value || best_value > new_value) ? ((new_value > best_value) ? 1 : 0) : (((new_index > best_index) ? best_value == best_value && !(new_value <= best_value) : !(new_value == new_value) || best_value <= new_value) ? 1 : 0));
}

__kernel void __attribute__ ((reqd_work_group_size(32, 1, 1))) mergeruns_argmax_float32(long const n0, long const jobs, int const chunk_bits, int const is_last, __global float const *__restrict__ old0, __global int const *__restrict__ old1, long const pitch, long const entries, int const level, long const kept, int const k_bits, __global long *__restrict__ index, long const index_start, long const index_stride0, long const index_stride1, int const wants_value, __global float *__restrict__ value, long const value_start, long const value_stride0, long const value_stride1, __global float *__restrict__ new0, __global int *__restrict__ new1)
{
  long all_jobs;
  long at_0;
  long at_left;
  long at_right;
  __local int count_of[32];
  int entry;
  long group_0;
  int has_entries;
  int has_job;
  long high;
  int high_0;
  int i0_0;
  int in_bits;
  char is_before;
  int is_final;
  long is_left;
  int is_made;
  int is_open;
  int is_run;
  long job;
  long k_here;
  long last_left;
  long last_right;
  long left;
  long low;
  int low_0;
  int made;
  long middle;
  long n;
  long n_0;
  int n_probe;
  int n_step;
  int n_turn;
  long one;
  long origin;
  int out_bits;
  long pair;
  long place;
  long rest;
  long right;
  long row;
  long row_0;
  __local int row_of[32];
  long run_length;
  long skipped;
  int slot;
  __local int slot_of[32];
  __local float staged[288];
  __local int staged_0[288];
  long steps;
  int wins;
  int wins_0;

  all_jobs = n0 * jobs;
  made = 0;
  group_0 = (long) (gid(0));
  job = group_0 * 32 + lid(0);
  has_job = (int) (job < all_jobs);
  if (has_job > 0)
  {
    row = (long) ((ulong) (job) / (ulong) (jobs));
    slot = (int) ((job - row * jobs) << chunk_bits);
    origin = row * pitch;
    one = 1L;
    k_here = ((kept < entries) ? kept : entries);
    in_bits = ((level < k_bits) ? level : k_bits);
    out_bits = ((level + 1 < k_bits) ? level + 1 : k_bits);
    pair = (long) (slot >> out_bits);
    run_length = one << level;
    skipped = slot - (pair << out_bits);
    rest = entries - 2 * pair * run_length;
    n = ((((rest < ((run_length < k_here) ? run_length : k_here)) ? rest : ((run_length < k_here) ? run_length : k_here)) < 0) ? 0L : ((rest < ((run_length < k_here) ? run_length : k_here)) ? rest : ((run_length < k_here) ? run_length : k_here)));
    n_0 = ((((rest - run_length < ((run_length < k_here) ? run_length : k_here)) ? rest - run_length : ((run_length < k_here) ? run_length : k_here)) < 0) ? 0L : ((rest - run_length < ((run_length < k_here) ? run_length : k_here)) ? rest - run_length : ((run_length < k_here) ? run_length : k_here)));
    left = 2 * pair << in_bits;
    right = left + ((0 < n_0) ? one << in_bits : 1L);
    last_left = left + n - 1;
    last_right = right + n_0 - 1;
    steps = ((((n + n_0 < k_here) ? n + n_0 : k_here) - skipped < 1 << chunk_bits) ? ((n + n_0 < k_here) ? n + n_0 : k_here) - skipped : (long) (1 << chunk_bits));
    has_entries = (int) (0 < steps);
    if (has_entries > 0)
    {
      low = ((skipped - n_0 < 0) ? 0L : skipped - n_0);
      high = ((skipped < n) ? skipped : n);
      n_probe = ((0 < skipped) ? in_bits + 1 : 0);
      __attribute__((opencl_unroll_hint(1)))
      for (int probe = 0; probe < n_probe; ++probe)
      {
        is_open = (int) (low < high);
        if (is_open > 0)
        {
          middle = low + ((high - low) >> 1);
          argred_argmax_beats_float32_int32(old0[-middle - 1 + origin + right + skipped], old1[-middle - 1 + origin + right + skipped], old0[left + middle + origin], old1[left + middle + origin], &(wins));
          is_before = 0 < wins;
          low = (is_before ? middle + 1 : low);
          high = (is_before ? high : middle);
        }
      }
      left = left + low;
      right = right + skipped - low;
      n_step = (int) (steps);
      __attribute__((opencl_unroll_hint(1)))
      for (int step = 0; step < n_step; ++step)
      {
        at_left = ((left < last_left) ? left : last_left);
        at_right = ((right < last_right) ? right : last_right);
        argred_argmax_beats_float32_int32(old0[at_right + origin], old1[at_right + origin], old0[at_left + origin], old1[at_left + origin], &(wins_0));
        is_left = (long) ((wins_0 | ((last_right < right) ? 1 : 0)) & ((last_left < left) ? 0 : 1));
        at_0 = ((0 < is_left) ? at_left : at_right);
        staged[9 * lid(0) + made] = old0[at_0 + origin];
        staged_0[9 * lid(0) + made] = old1[at_0 + origin];
        made = made + 1;
        left = left + is_left;
        right = right + 1 - is_left;
      }
    }
    row_of[lid(0)] = (int) (row);
    slot_of[lid(0)] = slot;
  }
  count_of[lid(0)] = made;
  barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet */;
  n_turn = 1 << chunk_bits;
  __attribute__((opencl_unroll_hint(1)))
  for (int turn = 0; turn < n_turn; ++turn)
  {
    entry = turn * 32 + lid(0);
    high_0 = entry >> chunk_bits;
    low_0 = entry - (high_0 << chunk_bits);
    is_made = (int) (low_0 < count_of[high_0]);
    if (is_made > 0)
    {
      row_0 = (long) (row_of[high_0]);
      i0_0 = (int) (row_0);
      place = (long) (slot_of[high_0] + low_0);
      is_final = (int) (0 < is_last);
      if (is_final > 0)
      {
        index[index_start + i0_0 * index_stride0 + place * index_stride1] = (long) (staged_0[9 * high_0 + low_0]);
        if (0 < wants_value)
          value[value_start + i0_0 * value_stride0 + place * value_stride1] = staged[9 * high_0 + low_0];
      }
      is_run = (int) (!(0 < is_last));
      if (is_run > 0)
      {
        new0[row_0 * pitch + place] = staged[9 * high_0 + low_0];
        new1[row_0 * pitch + place] = staged_0[9 * high_0 + low_0];
      }
    }
  }
}
