// Program 1 of 2

#define lid(N) ((int) get_local_id(N))
#define gid(N) ((int) get_group_id(N))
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
#define ARGRED_VECTOR(space, type, place) (((space struct __attribute__((packed)) { type lanes; } *) (place))->lanes)
#if defined(__x86_64__) || defined(__aarch64__)
#define argred_prefetch(place) (__builtin_prefetch((void const *) (size_t) (place)), 0)
#else
#define argred_prefetch(place) 0
#endif

static void argred_argmax_beats_float32_int32(float const best_value, int const best_index, float const new_value, int const new_index, int *__restrict__ new_wins);
static void argred_argmax_beats_float32_int32(float const best_value, int const best_index, float const new_value, int const new_index, int *__restrict__ new_wins)
{
  new_wins[0] = ((new_value > best_value || best_value > new_value) ? ((new_value > best_value) ? 1 : 0) : (((new_index > best_index) ? best_value == best_value && !(new_value <= best_value) : !(new_value == new_value) || best_value <= new_value) ? 1 : 0));
}

__kernel void __attribute__ ((reqd_work_group_size(1, 1, 1))) select_argmax_float32(__global float const *__restrict__ a, long const n0, long const length, long const parts, long const part_length, int const kept, long const first_group, long const groups, long const blocks, long const leap, int const depth, int const opaque_zero, __global long *__restrict__ listed, long const a_start, long const a_stride0)
{
  float16 a_tile[4];
  long ahead;
  int16 any;
  int anywhere;
  float bar;
  int barred;
  ulong below;
  uint16 bits;
  uint16 bits_0;
  long block;
  int candidate_index;
  float candidate_value;
  int e;
  int8 either;
  int4 either_0;
  int2 either_1;
  uint8 either_2;
  uint4 either_3;
  uint2 either_4;
  uint8 either_5;
  uint4 either_6;
  uint2 either_7;
  int enters;
  long first;
  long first_job;
  long group_0;
  int has_hits;
  uint hint;
  ulong hits;
  int i0_0;
  int j_0;
  int j_start[4];
  long job;
  long job_count;
  long job_share;
  long jobs;
  float key[64];
  int16 lane_bit;
  int leaf_of[8192];
  int left;
  long low;
  int low_0;
  int n_hit;
  int n_inner;
  int n_job_step;
  int n_leaf;
  int n_leaf_0;
  int n_level;
  int n_visit;
  int n_window;
  long origin;
  int other;
  long part;
  int position;
  long row;
  long start;
  long stop;
  float tree[8192];
  int tree_0[8192];
  int v;
  int wins;
  int16 wins_0[4];
  int wins_1;
  int wins_2;
  ulong word;
  ulong word_0;
  int worse;
  int worse_0;

  group_0 = first_group + gid(0);
  jobs = n0 * parts;
  job_share = (long) ((ulong) (jobs + groups - 1) / (ulong) (groups));
  first_job = group_0 * job_share;
  job_count = ((((job_share < jobs - first_job) ? job_share : jobs - first_job) < 0) ? 0L : ((job_share < jobs - first_job) ? job_share : jobs - first_job));
  n_job_step = (int) (job_count);
  for (int job_step = 0; job_step < n_job_step; ++job_step)
  {
    job = first_job + job_step;
    row = (long) ((ulong) (job) / (ulong) (parts));
    part = job - row * parts;
    i0_0 = (int) (row);
    first = part * part_length;
    stop = ((part < parts - 1) ? first + part_length : length);
    n_leaf = kept;
    for (int leaf = 0; leaf < n_leaf; ++leaf)
    {
      j_0 = (int) (first + leaf);
      candidate_value = a[a_start + a_stride0 * i0_0 + j_0];
      candidate_index = j_0;
      tree[leaf + kept] = candidate_value;
      tree_0[leaf + kept] = candidate_index;
      leaf_of[leaf + kept] = kept + leaf;
    }
    n_inner = kept - 1;
    for (int inner = 0; inner < n_inner; ++inner)
    {
      left = 2 * (kept - 1 - inner);
      argred_argmax_beats_float32_int32(tree[1 + left], tree_0[1 + left], tree[left], tree_0[left], &(wins));
      worse = left + wins;
      tree[-inner - 1 + kept] = tree[worse];
      tree_0[-inner - 1 + kept] = tree_0[worse];
      leaf_of[-inner - 1 + kept] = leaf_of[worse];
    }
    origin = (long) ((ulong) (first) / 64UL) * 64;
    block = blocks - 1;
    n_visit = (int) (blocks);
    for (int visit = 0; visit < n_visit; ++visit)
    {
      start = origin + block * 2048;
      block = block + leap - ((block + leap < blocks) ? 0L : blocks);
      n_window = (int) ((long) ((ulong) (((((stop - start < 2048) ? stop - start : 2048L) < 0) ? 0L : ((stop - start < 2048) ? stop - start : 2048L)) + 63) / 64UL));
      __attribute__((opencl_unroll_hint(1)))
      for (int window = 0; window < n_window; ++window)
      {
        low = start + window * 64;
        ahead = origin + block * 2048 + window * 64;
        __attribute__((opencl_unroll_hint))
        for (int line = 0; line <= 3; ++line)
          hint = argred_prefetch(&(a[a_start + a_stride0 * i0_0 + 16 * line + ahead]));
        low_0 = (int) (((low < length - 64) ? low : length - 64));
        anywhere = (int) (((low < first + kept) ? first + kept : low));
        __attribute__((opencl_unroll_hint))
        for (int j_slot = 0; j_slot <= 3; ++j_slot)
          j_start[j_slot] = low_0 + j_slot * 16;
        __attribute__((opencl_unroll_hint))
        for (int j_slot_0 = 0; j_slot_0 <= 3; ++j_slot_0)
          a_tile[j_slot_0] = vload16(0, &(a[a_start + a_stride0 * i0_0 + j_start[j_slot_0]]));
        bar = tree[1];
        barred = tree_0[1];
        any = 0;
        __attribute__((opencl_unroll_hint))
        for (int u = 0; u <= 3; ++u)
        {
          wins_0[u] = (((anywhere > barred) ? ((int16) (((bar == bar) ? -1 : 0))) & (~(a_tile[u] <= (float16) (bar))) : (~(a_tile[u] == a_tile[u])) | ((float16) (bar) <= a_tile[u])) ? (int16) (-1) : (int16) (0));
          any = ((any) | (wins_0[u]));
        }
        either = ((any.lo) | (any.hi));
        either_0 = ((either.lo) | (either.hi));
        either_1 = ((either_0.lo) | (either_0.hi));
        has_hits = (int) ((either_1.s0 | either_1.s1) != 0);
        if (has_hits > 0)
        {
          __attribute__((opencl_unroll_hint))
          for (int u_0 = 0; u_0 <= 3; ++u_0)
            ARGRED_VECTOR(__private, float16, &(key[16 * u_0])) = a_tile[u_0];
          lane_bit = (int16) (1 << 0, 1 << 1, 1 << 2, 1 << 3, 1 << 4, 1 << 5, 1 << 6, 1 << 7, 1 << 8, 1 << 9, 1 << 10, 1 << 11, 1 << 12, 1 << 13, 1 << 14, 1 << 15);
          bits = ((convert_uint16(((wins_0[0]) & (lane_bit)))) | (((convert_uint16(((wins_0[1]) & (lane_bit)))) << 16)));
          either_2 = ((bits.lo) | (bits.hi));
          either_3 = ((either_2.lo) | (either_2.hi));
          either_4 = ((either_3.lo) | (either_3.hi));
          word = (ulong) (either_4.s0 | either_4.s1);
          bits_0 = ((convert_uint16(((wins_0[2]) & (lane_bit)))) | (((convert_uint16(((wins_0[3]) & (lane_bit)))) << 16)));
          either_5 = ((bits_0.lo) | (bits_0.hi));
          either_6 = ((either_5.lo) | (either_5.hi));
          either_7 = ((either_6.lo) | (either_6.hi));
          word_0 = (ulong) (either_7.s0 | either_7.s1);
          hits = (ulong) (word | word_0 << 32);
          n_hit = popcount(hits);
          __attribute__((opencl_unroll_hint(1)))
          for (int hit = 0; hit < n_hit; ++hit)
          {
            below = (ulong) (hits - 1);
            e = popcount(hits ^ below) - 1;
            position = low_0 + e;
            hits = hits & below;
            argred_argmax_beats_float32_int32(tree[1], tree_0[1], key[e], position, &(wins_1));
            enters = (int) (((low < first + kept) ? first + kept : low) - 1 < position && position < ((low + 64 < stop) ? low + 64 : stop) && 0 < wins_1);
            if (enters > 0)
            {
              v = leaf_of[1];
              tree[v] = key[e];
              tree_0[v] = position;
              leaf_of[v] = v;
              worse_0 = v;
              n_level = depth + (v >> (depth + 1));
              __attribute__((opencl_unroll_hint(1)))
              for (int level = 0; level < n_level; ++level)
              {
                other = v ^ 1;
                argred_argmax_beats_float32_int32(tree[other], tree_0[other], tree[worse_0], tree_0[worse_0], &(wins_2));
                worse_0 = worse_0 + (other - worse_0 & opaque_zero - wins_2);
                v = v >> 1;
                tree[v] = tree[worse_0];
                tree_0[v] = tree_0[worse_0];
                leaf_of[v] = leaf_of[worse_0];
              }
            }
          }
        }
      }
    }
    n_leaf_0 = kept;
    for (int leaf_0 = 0; leaf_0 < n_leaf_0; ++leaf_0)
      listed[job * kept + leaf_0] = (long) (tree_0[leaf_0 + kept]);
  }
}

// Program 2 of 2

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

__kernel void __attribute__ ((reqd_work_group_size(1, 1, 1))) sort_argmax_float32(__global float const *__restrict__ a, long const n0, long const pieces, int const list_bits, int const tile_row_bits, int const k_bits, long const first_group, long const entries, __global long const *__restrict__ listed, int const mode, long const kept, int const opaque_zero, __global long *__restrict__ index, long const index_start, long const index_stride0, long const index_stride1, __global float *__restrict__ value, long const value_start, long const value_stride0, long const value_stride1, int const wants_value, __global float *__restrict__ new0, __global int *__restrict__ new1, long const pitch, long const a_start, long const a_stride0)
{
  int at_0;
  int at_1;
  int at_2;
  int at_left;
  int at_right;
  int candidate_index;
  float candidate_value;
  int count;
  int done;
  int e;
  int e_0;
  int e_1;
  int e_10;
  int e_11;
  int e_12;
  int e_2;
  int e_3;
  int e_4;
  int e_5;
  int e_6;
  int e_7;
  int e_8;
  int e_9;
  int entry;
  long first_row;
  long group_0;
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
  int is_even;
  int is_final;
  int is_left;
  int is_listed;
  int is_open;
  int is_result;
  int is_run;
  int j_0;
  int job;
  int job_bits;
  int jobs;
  int k_here;
  int last_left;
  int last_right;
  int left;
  int level_0;
  int low;
  int low_0;
  int low_1;
  int low_2;
  int middle;
  int n;
  int n_0;
  int n_job_turn;
  int n_level;
  int n_probe;
  int n_slot_turn;
  int n_slot_turn_0;
  int n_step;
  int n_step_0;
  int one;
  int out_bits;
  int out_bits_0;
  int pair;
  long piece;
  int place;
  int place_0;
  int place_1;
  int place_10;
  int place_11;
  int place_12;
  long place_13;
  int place_14;
  int place_2;
  int place_3;
  int place_4;
  int place_5;
  int place_6;
  int place_7;
  int place_8;
  int place_9;
  long position;
  int rest;
  int right;
  long row;
  long row_0;
  float run[8448];
  int run_0[8448];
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
  int wins_1;
  int wins_2;

  group_0 = first_group + gid(0);
  tile = (long) ((ulong) (group_0) / (ulong) (pieces));
  piece = group_0 - tile * pieces;
  first_row = tile << tile_row_bits;
  tile_rows = (int) (((n0 - first_row < 1 << tile_row_bits) ? n0 - first_row : (long) (1 << tile_row_bits)));
  count = (int) (((entries - piece * 4096 < 4096) ? entries - piece * 4096 : 4096L));
  slots = tile_rows << list_bits;
  has_slot = (int) (0 < slots);
  if (has_slot > 0)
  {
    n_slot_turn = slots;
    __attribute__((opencl_unroll_hint(1)))
    for (int slot_turn = 0; slot_turn < n_slot_turn; ++slot_turn)
    {
      slot = slot_turn;
      high = slot >> list_bits;
      low = slot - (high << list_bits);
      is_entry = (int) (low < count);
      if (is_entry > 0)
      {
        row = first_row + high;
        i0_0 = (int) (row);
        entry = (int) (piece * 4096 + low);
        position = (long) (entry);
        is_listed = (int) (mode == 1);
        if (is_listed > 0)
          position = listed[row * entries + entry];
        j_0 = (int) (position);
        candidate_value = a[a_start + a_stride0 * i0_0 + j_0];
        candidate_index = j_0;
        run[slot] = candidate_value;
        run_0[slot] = candidate_index;
      }
    }
  }
  side = 0;
  n_level = list_bits;
  __attribute__((opencl_unroll_hint(1)))
  for (int level = 0; level < n_level; ++level)
  {
    level_0 = level;
    in_bits = list_bits - level_0 + ((level_0 < k_bits) ? level_0 : k_bits);
    run_bits = ((level_0 + 1 < k_bits) ? level_0 + 1 : k_bits);
    out_bits = list_bits - level_0 - 1 + run_bits;
    job_bits = out_bits - run_bits;
    jobs = tile_rows << job_bits;
    has_job = (int) (0 < jobs);
    if (has_job > 0)
    {
      n_job_turn = jobs;
      __attribute__((opencl_unroll_hint(1)))
      for (int job_turn = 0; job_turn < n_job_turn; ++job_turn)
      {
        job = job_turn;
        high_0 = job >> job_bits;
        low_0 = job - (high_0 << job_bits);
        source = high_0 << in_bits;
        target = high_0 << out_bits;
        slot_0 = low_0 << run_bits;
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
        steps = ((((n + n_0 < k_here) ? n + n_0 : k_here) - skipped < 1 << run_bits) ? ((n + n_0 < k_here) ? n + n_0 : k_here) - skipped : 1 << run_bits);
        is_even = (int) (n == n_0 && steps == 2 * n);
        if (is_even > 0)
        {
          n_step = n;
          __attribute__((opencl_unroll_hint(1)))
          for (int step = 0; step < n_step; ++step)
          {
            e = source + left;
            place = side + e;
            e_0 = source + right;
            place_0 = side + e_0;
            argred_argmax_beats_float32_int32(run[place_0], run_0[place_0], run[place], run_0[place], &(wins));
            e_1 = source + last_right;
            place_1 = side + e_1;
            e_2 = source + last_left;
            place_2 = side + e_2;
            argred_argmax_beats_float32_int32(run[place_2], run_0[place_2], run[place_1], run_0[place_1], &(wins_0));
            at_0 = right + (left - right & opaque_zero - wins);
            e_3 = source + at_0;
            place_3 = side + e_3;
            e_4 = target + slot_0 + step;
            place_4 = 4224 - side + e_4;
            run[place_4] = run[place_3];
            run_0[place_4] = run_0[place_3];
            at_1 = last_right + (last_left - last_right & opaque_zero - wins_0);
            e_5 = source + at_1;
            place_5 = side + e_5;
            e_6 = target + slot_0 + steps - 1 - step;
            place_6 = 4224 - side + e_6;
            run[place_6] = run[place_5];
            run_0[place_6] = run_0[place_5];
            left = left + wins;
            right = right + 1 - wins;
            last_left = last_left - wins_0;
            last_right = last_right - 1 + wins_0;
          }
          steps = 0;
        }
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
              e_7 = source + left + middle;
              place_7 = side + e_7;
              e_8 = source + right + skipped - 1 - middle;
              place_8 = side + e_8;
              argred_argmax_beats_float32_int32(run[place_8], run_0[place_8], run[place_7], run_0[place_7], &(wins_1));
              is_before = 0 < wins_1;
              low_1 = (is_before ? middle + 1 : low_1);
              high_1 = (is_before ? high_1 : middle);
            }
          }
          left = left + low_1;
          right = right + skipped - low_1;
          n_step_0 = steps;
          __attribute__((opencl_unroll_hint(1)))
          for (int step_0 = 0; step_0 < n_step_0; ++step_0)
          {
            at_left = ((left < last_left) ? left : last_left);
            at_right = ((right < last_right) ? right : last_right);
            e_9 = source + at_left;
            place_9 = side + e_9;
            e_10 = source + at_right;
            place_10 = side + e_10;
            argred_argmax_beats_float32_int32(run[place_10], run_0[place_10], run[place_9], run_0[place_9], &(wins_2));
            is_left = (wins_2 | ((last_right < right) ? 1 : 0)) & ((last_left < left) ? 0 : 1);
            done = step_0;
            at_2 = at_right + (at_left - at_right & opaque_zero - is_left);
            e_11 = source + at_2;
            place_11 = side + e_11;
            e_12 = target + slot_0 + done;
            place_12 = 4224 - side + e_12;
            run[place_12] = run[place_11];
            run_0[place_12] = run_0[place_11];
            left = left + is_left;
            right = right + 1 - is_left;
          }
        }
      }
    }
    side = 4224 - side;
  }
  run_bits_0 = ((list_bits < k_bits) ? list_bits : k_bits);
  slots_0 = tile_rows << run_bits_0;
  has_slot_0 = (int) (0 < slots_0);
  if (has_slot_0 > 0)
  {
    n_slot_turn_0 = slots_0;
    __attribute__((opencl_unroll_hint(1)))
    for (int slot_turn_0 = 0; slot_turn_0 < n_slot_turn_0; ++slot_turn_0)
    {
      slot_1 = slot_turn_0;
      high_2 = slot_1 >> run_bits_0;
      low_2 = slot_1 - (high_2 << run_bits_0);
      is_result = (int) (low_2 < count && low_2 < kept);
      if (is_result > 0)
      {
        row_0 = first_row + high_2;
        place_13 = (piece << run_bits_0) + low_2;
        i0_1 = (int) (row_0);
        place_14 = side + slot_1;
        is_final = (int) (pieces < 2);
        if (is_final > 0)
        {
          index[index_start + i0_1 * index_stride0 + place_13 * index_stride1] = (long) (run_0[place_14]);
          if (0 < wants_value)
            value[value_start + i0_1 * value_stride0 + place_13 * value_stride1] = run[place_14];
        }
        is_run = (int) (!(pieces < 2));
        if (is_run > 0)
        {
          new0[row_0 * pitch + place_13] = run[place_14];
          new1[row_0 * pitch + place_13] = run_0[place_14];
        }
      }
    }
  }
}
